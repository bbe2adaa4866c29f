"""The samples are data: their notebooks are not tests."""

collect_ignore_glob = ["*-folder"]
