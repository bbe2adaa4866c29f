"""What one section of a report has found out, the next does not try again."""

import pytest

from workbench.errors import ProviderUnavailableError
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.measure.sharing import SharedFacts


@pytest.mark.parametrize(("named", "tries"), [(None, 1), ("cpu", 2)])
def test_an_unavailable_provider_is_tried_once_unless_it_is_named(
    tmp_path, monkeypatch, named, tries
):
    started = []

    def refuse(target, *_):
        started.append(target.label)
        raise ProviderUnavailableError("It is absent.", "Install it.", "its log", code="absent")

    for _ in range(2):
        experiment = Experiment("sample:refiner", named, Settings(), shared=SharedFacts(tmp_path))
        with experiment, monkeypatch.context() as patch:
            patch.setattr("workbench.measure.experiment.Process", refuse)
            with pytest.raises(ProviderUnavailableError) as raised:
                experiment.launch(experiment.cpu)
        error = raised.value
        assert (error.remedy, error.log, error.code) == ("Install it.", "its log", "absent")
    assert len(started) == tries
