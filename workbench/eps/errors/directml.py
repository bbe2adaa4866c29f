"""Errors of DirectML and Direct3D."""

from workbench.eps.symptom import KnownErrors, Symptom, VendorCodes, numbered

_RESULTS = numbered(
    "E_",
    """80004001=NOTIMPL 80004002=NOINTERFACE 80004003=POINTER 80004005=FAIL 8000FFFF=UNEXPECTED
    80070005=ACCESSDENIED 8007000E=OUTOFMEMORY 80070057=INVALIDARG""",
) | numbered(
    "DXGI_ERROR_",
    """887A0001=INVALID_CALL 887A0002=NOT_FOUND 887A0004=UNSUPPORTED 887A0005=DEVICE_REMOVED
    887A0006=DEVICE_HUNG 887A0007=DEVICE_RESET 887A0020=DRIVER_INTERNAL_ERROR
    887A002D=SDK_COMPONENT_MISSING""",
)
_OWN_DLL = (
    "make sure that the DirectML.dll of your package is beside onnxruntime.dll, since the one in "
    "System32 is older"
)

# fmt: off
_SYMPTOMS = (
    Symptom("device-removed", (r"887A00(?:0[567]|20)",),
        "Windows reset the GPU, and its sessions cannot be used again. Likely causes are a run "
        "that took over two seconds, full GPU memory, threads that shared a DirectML session, and "
        "a fault in the driver or in another program.",
        "Restart the process. Use smaller inputs and one run at a time, and update the GPU's "
        "driver."),
    Symptom("out-of-memory", (r"dml.{0,1000}?enough memory resources",), "DirectML ran out of GPU memory.",
        "Use smaller inputs or an fp16 model, or close other programs that use the GPU.",
        codes=("E_OUTOFMEMORY",)),
    Symptom("directml-no-device", (r"C0262002",),
        "The chosen adapter is a software one, such as the Microsoft Basic Render Driver, which "
        "DirectML refuses. Either `device_id` names it, or Windows sees no GPU, as in a virtual "
        "machine or without the GPU's driver.",
        "Try another `device_id`, and install the GPU's driver. Without a GPU, use the CPU provider.",
        needs_provider=True),
    Symptom("directml-no-device", (r"No devices detected that match the filter",),
        "DirectML cannot use this adapter: an old DirectML.dll was loaded, the GPU or its driver "
        "lacks the DirectX 12 level that it needs, or the `device_id` is wrong.",
        f"Try another `device_id`, update the GPU's driver, and {_OWN_DLL}.",
        codes=("DXGI_ERROR_UNSUPPORTED", "DXGI_ERROR_NOT_FOUND"), needs_provider=True),
    Symptom("directml-too-old", (),
        "DirectML lacks an interface that ONNX Runtime needs, so an older DirectML.dll was "
        "probably loaded.", f"Update Windows, or {_OWN_DLL}.", codes=("E_NOINTERFACE",)),
    Symptom("directml-refused-node", (),
        "DirectML refused {node} as an invalid argument. Either its shapes are invalid for these "
        "inputs, or this DirectML does not support its shapes, types or attributes.",
        "Run the same inputs on the CPU provider, which names a wrong shape. If that works, "
        f"upgrade onnxruntime-directml, {_OWN_DLL}, give the model fixed input sizes, or lower "
        "`graph_optimization_level`.", codes=("E_INVALIDARG",)),
    Symptom("directml-failed", (),
        "DirectML failed[[ in {node}]] with a code that gives no reason. Likely causes are a "
        "fault in the GPU's driver, a node or shape that it does not support, and too little GPU "
        "memory.",
        "Update the driver and onnxruntime-directml, or try another `device_id`. Check the "
        "inputs on the CPU provider.",
        codes=("E_FAIL", "E_UNEXPECTED", "E_NOTIMPL"), is_vague=True),
    Symptom("directml-settings", (r"memory pattern enabled is not supported while using (?:the )?DML", r"Parallel execution mode does not support the DML"),
        "DirectML needs memory patterns off, sequential execution, and one run at a time.",
        "Set both session options, and put a lock around `run`.", "warning"),
)
# fmt: on

ERRORS = KnownErrors(
    signs=r"providers[/\\]dml|DmlFusedNode|MLOperatorAuthorImpl|dml_provider_factory|DirectML\.dll",
    libraries=r"DirectML\.|dxcore\.|d3d12\.",
    library_remedy=f"Update Windows, and {_OWN_DLL}.",
    likely_causes="a node or shape that DirectML does not support, an old DirectML.dll, and a fault in the "
    "driver",
    next_step=f"If it works there, update the GPU's driver and onnxruntime-directml, and {_OWN_DLL}.",
    system="Windows",
    codes=(
        VendorCodes(
            "HRESULT", r"(?:tid\(\w+\)|HRESULT:? ) (?:0x)?(?P<code>[8C][0-9A-Fa-f]{7})", _RESULTS
        ),
        VendorCodes(
            "HRESULT", rf"(?<![0-9A-Fa-f])(?P<code>{'|'.join(_RESULTS)})(?![0-9])", _RESULTS
        ),
    ),
    symptoms=_SYMPTOMS,
)
