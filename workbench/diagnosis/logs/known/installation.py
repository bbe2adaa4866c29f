"""Errors of installing, importing and loading libraries, and of the machine."""

from workbench.eps.symptom import Symptom

_REDISTRIBUTABLE = "Install the latest Visual C++ Redistributable."

# fmt: off
SYMPTOMS = (
    Symptom("missing-library", (
        r"(?P<library>lib(?!rary)[\w.+-]{1,60}?\.so[\d.]*): cannot open shared object file",
        r"\"(?P<library>[\w.+-]{1,80}\.dll)\" which is missing", r"Could not locate (?P<library>[\w.+-]{1,80}?\.dll)",
        r"Could not load library (?!.{1,400}?(?:Error code (?:127|193)|undefined symbol))(?P<library>[\w.+-]{1,60}?\.(?:dll|so(?:\.\d+)*))",
        r"Library not loaded: [\w@/.-]{0,200}?(?P<library>[\w.+-]{1,60}\.dylib)",
        r"(?:dlopen failed: library \"|Library |Error loading shared library )(?!ld-linux|lib(?:dl|c|m|rt|pthread|stdc..)\.so\.\d\")(?P<library>[\w.+-]{1,60}\.(?:dll|so[\d.]*))(?:\" not found| is not found|: No such)",
        r"LoadLibrary\(\): '(?P<library>[\w.+-]{1,60}\.dll)' not found", r"dlopen failed: library \"/[^\"]{0,400}/(?P<library>[\w.+-]{1,60})\" not found",
        r"Unable to load (?:DLL|shared library) '(?P<library>[\w.+-]{1,60})'",
    ),
        "The library {library} was not found. It is not installed, is not on the library path, "
        "or has another major version. Only the first missing library is named, so there may be "
        "more.",
       "Install it, or put its folder on the library path."),
    Symptom("dll-dependency", (r"LoadLibrary failed with error 126", r"LoadLibrary failed for .{0,200}?Error 126", r"WinError 126"),
        "Windows error 126: the named DLL, or more often a DLL that it depends on, is missing.",
        "Put the folder of the DLLs that it needs on PATH. `workbench footprint FILE` lists them.",
        unless=("missing-library",)),
    Symptom("missing-library", (r"ExecutionProvider_\w{1,20}: Failed to load shared library",),
        "The provider's library did not load[[, for {provider}]]. It is not beside ONNX "
        "Runtime's, or a library of its vendor is missing or has another major version.",
        "Ship onnxruntime_providers_shared and the provider's library, and put the vendor's "
        "libraries that this build needs on the library path. `workbench doctor` lists what is "
        "missing.",
        is_vague=True),
    Symptom("provider-library-failed", (r"Failed to load library \S{0,300}onnxruntime_providers_", r"Error loading \"[^\"]{0,300}onnxruntime_providers_"),
        "The library of a provider[[, {provider},]] did not load: {detail}. A library that it "
        "needs is missing or of another version.",
        "Install the vendor's libraries in the versions that this build needs. `workbench "
        "doctor` checks them.", is_vague=True,
        unless=("missing-library", "libraries-mixed", "tensorrt-absent")),
    Symptom("dll-clash", (r"LoadLibrary failed with error 127", r"WinError 127", r"\(Error 127: ", r"\.dll\. Error code 127"),
        "Windows error 127: a DLL of the right name but another version was loaded.",
        "Keep one complete copy of that library on PATH, of the version that this build needs, "
        "and remove the others."),
    Symptom("wrong-architecture", (
        r"is not a valid Win32 application", r"LoadLibrary failed with error 193", r"\.dll\. Error code 193", r"incompatible architecture", r"wrong architecture",
        r"wrong ELF class", r"Win32 error 193", r"BadImageFormatException", r"invalid ELF header",
    ),
        "A library was built for another processor than this process: x86-64 against ARM, or 32 "
        "against 64 bits.",
        "Use a Python or program of the machine's own architecture, and install the package "
        "again from it. If that is so already, the package is mislabelled: install another "
        "version."),
    Symptom("vc-runtime", (r"DLL load failed while importing onnx\w+", r"LoadLibrary failed with error 1114", r"WinError 1114", r"onnxruntime\w{0,10}\.dll: A dynamic link library",
        r"Visual C\+\+ (?:Redistributable|runtime) .{0,80}?(?:not installed|needed)", r"install the 2019 Visual C\+\+ runtime", r"(?:ImportError: |Cannot load onnxruntime\.capi\. Error: ')DLL load failed"),
        "A DLL does not load or initialise. The usual cause is a missing or old Visual C++ "
        "runtime, or an old copy of msvcp140.dll that another package loaded first. It also "
        "happens on versions of Windows before 10.",
        f"{_REDISTRIBUTABLE} If it still fails, import onnxruntime before other packages, such as "
        "PyQt, update the copy that conda (`vs2015_runtime`) or a JDK brings, or try an older "
        "ONNX Runtime."),
    Symptom("executable-stack", (r"cannot enable executable stack",),
        "This build's library asks for an executable stack, which glibc 2.41 and later, and some "
        "hardened kernels, refuse.",
        "Upgrade ONNX Runtime, or run `patchelf --clear-execstack` on the library that the error "
        "names."),
    Symptom("system-too-old", (r"version [`'](?P<needed>(?:GLIBCXX|CXXABI)_[\d.]+)' not found",),
        "The libstdc++ that was loaded is too old for this build, which needs {needed}.",
        "Install a newer libstdc++ (in conda, `libstdcxx-ng`), or use a wheel built for this "
        "system."),
    Symptom("system-too-old", (r"version [`'](?P<needed>GLIBC_[\d.]+)' not found",),
        "This Linux is too old for the build, which needs {needed}.",
        "Use a newer system or container, or an older ONNX Runtime."),
    Symptom("system-too-old", (r"built for (?:Mac OS X|macOS) (?P<needed>\d+\.\d+)",),
        "This build needs macOS {needed} or later.",
        "Upgrade macOS, or install an older ONNX Runtime."),
    Symptom("system-too-old", (r"Error relocating .{1,300}?: symbol not found", r"ld-linux-[\w-]+\.so\.\d: No such file"),
        "This build needs glibc, and the system has musl, as Alpine does.",
        "Use an image with glibc, such as Debian's, or Alpine's own onnxruntime package."),
    Symptom("libraries-mixed", (r"Unable to find an entry point named 'OrtGetApiBase'",),
        "The onnxruntime library that was loaded is not the package's. Usually the program has "
        "only the managed package, and Windows loaded its own old onnxruntime.dll.",
        "Reference Microsoft.ML.OnnxRuntime or its GPU variant, build for x64 or arm64, and check "
        "that its onnxruntime.dll is beside the program."),
    Symptom("libraries-mixed", (
        r"onnxruntime.{0,300}?: undefined symbol: (?!RegisterCustomOps)(?P<symbol>\w{1,100})", r"version [`']VERS_[\d.]+' not found",
        r"Unable to find an entry point named 'Ort", r"cannot locate symbol \"Ort", r"No implementation found for .{0,40}?ai\.onnxruntime",
    ),
        "A library of ONNX Runtime and a library that it uses come from different builds or "
        "versions.",
        "Remove other copies from the library path, and install one matching set again, or "
        "another version.",
        is_vague=True),
    Symptom("runtime-too-old", (
        r"The given version \[(?P<wanted>\d+)\] is not supported, only version 1 to (?P<has>\d+)",
        r"requested API version \[(?P<wanted>\d+)\] is not available, only API versions \[1, (?P<has>\d+)\]",
    ),
        "The program was built for ONNX Runtime 1.{wanted}, but loaded the library of 1.{has}. "
        "Another copy was found first, such as the onnxruntime.dll that Windows has in System32.",
       "Put the library of 1.{wanted} or later beside the program, or first on the library path."),
    Symptom("provider-fallback", (
        r"Failed to create \w{2,40}?ExecutionProvider", r"Falling back to \[[^\]]{1,200}\] and retrying",
    ),
        "[[{provider}: ]]an execution provider failed, so the session fell back to another one, "
        "usually the CPU.",
       "The error before this line says why. If there is none, run `workbench doctor`.", "warning",
       unless=("unknown-provider",)),
    Symptom("provider-fallback", (r"Applied providers: \['CPUExecutionProvider'\]",),
        "The session runs only on the CPU. If a GPU was asked for, its provider is not installed "
        "or did not start.",
        "If you expected a GPU, run `workbench doctor`.",
        "warning", unless=("provider-not-in-build",)),
    Symptom("provider-not-in-build", (
        r"Specified provider '(?P<wanted>\w{1,60})' is not in available provider names(?:\. Available providers: '(?P<has>[\w,\s]{1,400})')?",
        r"\['(?P<wanted>\w{1,60})'[^\]]{0,200}\] does not contain a subset of available providers(?: \[(?P<has>[^\]]{1,400})\])?",
        r"argument --execution-providers?: invalid choice: '(?P<wanted>\w{1,40})'", r"Asked to use (?P<wanted>\w{1,60}?) as an ONNX Runtime execution provider, but",
        r"(?P<wanted>[A-Z]\w{1,20}) execution provider is (?:either )?not (?:enabled|supported)",
        r"Unable to find an entry point named 'OrtSessionOptionsAppendExecutionProvider_(?P<wanted>\w+)",
    ), "This build of ONNX Runtime has no {wanted}. Either the name is misspelled, or another "
        "wheel is needed, or two are installed in one folder and one has overwritten the other.",
       "Check the name against `ort.get_all_providers()`. If it is right, uninstall every ONNX "
       "Runtime wheel, then install only the one that has it. `workbench doctor` finds a conflict."),
    Symptom("broken-install", (r"cannot import name '\w+' from 'onnxruntime\.capi\._pybind_state'",),
        "ONNX Runtime's native module lacks a name. Either it did not load, which old versions "
        "hide behind this error, because the Visual C++ runtime or a CUDA library is missing. Or "
        "files of two wheels are mixed in one folder.",
        "`workbench doctor` says which. Install the missing library, or uninstall every ONNX "
        "Runtime wheel and install one current wheel."),
    Symptom("broken-install", (
        r"module 'onnxruntime' has no attribute '(?:InferenceSession|SessionOptions|GraphOptimizationLevel|__version__|set_default_logger_\w+|get_(?:available_providers|device|all_providers))'",
        r"No module named 'onnxruntime\.capi", r"cannot import name '\w+' from '(?:onnxruntime' \(unknown location|onnxruntime\.capi)",
        r"partially initialized module 'onnxruntime'",
    ),
        "Files of the onnxruntime folder are missing or mixed. This happens when two wheels "
        "share the folder and one is uninstalled. A file or folder of your own named onnxruntime "
        "causes the same error.",
        "Rename such a file. Otherwise uninstall every ONNX Runtime wheel, and install one "
        "again. `workbench doctor` gives the command."),
    Symptom("newer-api", (
        r"module 'onnxruntime[\w.]*' has no attribute '(?P<name>\w{1,80})'", r"cannot import name '(?P<name>\w{1,80})' from 'onnxruntime",
    ), "This ONNX Runtime has no `{name}`. The program was written for another version or wheel, "
        "usually a newer one.", "Install the version that the program asks for, as the only ONNX "
        "Runtime wheel.", is_vague=True),
    Symptom("onnx-mismatch", (r"module '(?:onnx|ml_dtypes)(?:\.[\w.]{1,80})?' has no attribute", r"cannot import name '\w+' from 'onnx[.']", r"Descriptors cannot (?:not )?be created directly"),
        "The installed onnx, or its protobuf or ml_dtypes, is of a version that the calling "
        "package was not written for.",
        "Upgrade onnx, ml_dtypes and that package together, or install the "
        "onnx version that it names."),
    Symptom("package-missing", (r"No module named '(?P<package>onnxruntime_\w{1,40}|onnx|onnxscript|onnxconverter_common)['.]",),
        "The package {package} is not installed in this Python. It is separate from ONNX Runtime "
        "itself.",
        "Run `pip install {package}`."),
    Symptom("package-missing", (r"No module named '(?P<package>onnxruntime\.[\w.]{1,80})'",),
        "The installed ONNX Runtime has no module {package}. It belongs to another version or "
        "wheel, such as onnxruntime-training.",
        "Install the version and wheel that the program asks for.",
        unless=("broken-install",)),
    Symptom("not-installed", (r"No module named '?onnxruntime(?![\w.])",),
        "This Python has no ONNX Runtime.",
        "Run `python -m pip install onnxruntime`, or onnxruntime-gpu, with the Python that runs "
        "the program."),
    Symptom("not-installed", (r"requires the onnxruntime package", r"onnxruntime(?: python package)? is not installed"),
        "The program could not import ONNX Runtime. It is not installed, or its import fails and "
        "the program hides why.",
        'Run `python -c "import onnxruntime"` to see the real error. If it is '
        f"missing, run `pip install onnxruntime`. On Windows: {_REDISTRIBUTABLE}", is_vague=True),
    Symptom("no-wheel", (
        r"(?:satisfies the requirement|No matching distribution found for|installation candidates for) (?P<package>onnxruntime(?:[-_][a-z]+)*)",
        r"(?P<package>onnxruntime\w{0,20})-[\w.+-]{1,200}\.whl is not a supported wheel", r"`(?P<package>onnxruntime[\w-]*)==[^`]{1,200}` can't be installed because",
    ),
        "There is no wheel of {package}, in the version asked for, for this Python and platform. "
        "The Python may be too new, too old or 32-bit, or the Linux too old or Alpine. macOS has "
        "no GPU wheel, a Jetson needs NVIDIA's own, and an index other than PyPI may have none.",
        "Check the index, choose a version that pip lists, upgrade pip, or use another Python or "
        "system. On macOS, install plain onnxruntime. On a Jetson, install the wheel for your "
        "JetPack."),
    Symptom("numpy-too-old", (r"compiled against (?:C-)?API version \w+ .{0,40}?but (?:this version of numpy|the running NumPy)",),
        "The installed numpy is older than the one that this module was built with.",
        "Run `pip install --upgrade numpy`."),
    Symptom("numpy-too-new", (r"compiled using NumPy 1\.x cannot be run", r"_ARRAY_API not found"),
        "A module that was built for numpy 1, as ONNX Runtime was before 1.19, was imported with "
        "numpy 2.",
        'Upgrade ONNX Runtime, or run `pip install "numpy<2"`.'),
    Symptom("numpy-mismatch", (r"numpy\.(?:core\.)?multiarray failed to import", r"import numpy failed", r"numpy\.dtype size changed"),
        "The installed numpy is not of a version that this module was built for.",
        'Upgrade ONNX Runtime and numpy together. For an ONNX Runtime before 1.19, run `pip install "numpy<2"`.',
        unless=("numpy-too-old", "numpy-too-new")),
    Symptom("plugin-registered-twice", (r"[Ll]ibrary is already registered",),
        "A plugin was registered twice, as when a cell is run again.",
        "Check `ort.get_ep_devices()` before you register the plugin, and restart this process."),
    Symptom("missing-locale", (r"Failed to construct locale with name: (?P<locale>[\w.@-]{1,40})",),
        "The model's StringNormalizer needs the locale {locale}, which this system lacks. The "
        "model and its inputs are not at fault.",
        "Install it: on Debian or Ubuntu, the `locales` package, and `locale-gen` for that name. "
        "Or set the node's `locale` attribute to one that `locale -a` lists, such as C.UTF-8."),
    Symptom("cpu-info-missing", (r"failed to parse the list of (?:possible|present) processors",),
        "ONNX Runtime cannot read /sys/devices/system/cpu, as on AWS Lambda on ARM. Some "
        "versions then crash while they are imported.",
        "Use an x86-64 function, provide the files `possible` and `present` there, or use "
        "another ONNX Runtime version."),
    Symptom("cpu-detection-crash", (r"_Tp = unsigned int;.{0,300}?Assertion '__n < this->size\(\)' failed",),
        "A check in native code failed. If this is an ARM board and ONNX Runtime 1.21 or 1.22, "
        "the likely cause is a fault in its detection of cores that are offline or unknown.",
        "Install another ONNX Runtime version, or bring all cores online, as with `nvpmodel` on "
        "a Jetson."),
    Symptom("no-logger", (r"Attempt to use DefaultLogger but none has been registered",),
        "ONNX Runtime logged before its environment existed, or after it was released. On "
        "import, the usual cause is that it cannot read the processor's details, as on AWS "
        "Lambda on ARM.",
        "Create the environment first, and keep it for as long as any session. If this happens "
        "on import, use an x86-64 machine or another ONNX Runtime version.",
        unless=("cpu-info-missing",), is_vague=True),
    Symptom("illegal-instruction", (r"Illegal [Ii]nstruction(?! was)", r"SIGILL", r"(?:was sent|exit(?:ed with)?) code 132", r"0x[Cc]000001[Dd]"),
        "A native library used an instruction that this processor lacks, such as AVX2 in a virtual "
        "machine or a newer ARM extension. It may be ONNX Runtime, numpy or another.",
        "Run `python -X faulthandler` to see which. Use a build for this processor, or give the "
        "virtual machine the host's CPU type. For numpy on a Jetson, set OPENBLAS_CORETYPE=ARMV8."),
    Symptom("thread-limit", (r"pthread_create failed",),
        "The system refused a new thread. Each session starts one for each core, and a limit on "
        "processes or memory was reached.",
        "Set `intra_op_num_threads`, reuse sessions, or raise the limit."),
    Symptom("thread-affinity", (r"PosixThread\(.{0,300}?pthread_setaffinity_np failed",),
        "ONNX Runtime tried to pin threads to cores that this process may not use, as in a "
        "container or a cluster's job. Old versions stop there.",
        "Set `intra_op_num_threads` to the number of CPUs that the process has, or upgrade ONNX "
        "Runtime."),
    Symptom("thread-affinity", (r"pthread_setaffinity_np failed", r"SetThread(?:Group)?Affinity\w* failed"),
        "ONNX Runtime tried to pin threads to cores that this process may not use, as in a "
        "container with fewer CPUs than its host. The results are right, but it may have too "
        "many threads.",
        "Set `intra_op_num_threads` to the container's number of CPUs.", "warning"),
    Symptom("device-discovery", (r"GPU device discovery failed", r"Failed to detect devices under", r"Skipping pci_bus_id"),
        "This warning is harmless. ONNX Runtime could not read a display device's details from "
        "/sys, as in a container or virtual machine. It does not stop a provider that you name.",
        "No action is needed.", "info"),
    Symptom("platform-notice", (r"Unsupported Windows version \(", r"Unsupported platform \("),
        "This warning is harmless. ONNX Runtime's check does not know this system's name, as "
        "older versions do not know Windows 11.",
        "No action is needed. A newer ONNX Runtime may not print it.", "info"),
    Symptom("platform-notice", (r"Unknown CPU vendor", r"Unknown chip model name", r"cpuinfo: prctl\(PR_SVE_GET_VL\) failed"),
        "This warning is harmless. ONNX Runtime could not read a detail of the processor, as on "
        "many ARM chips and virtual machines.", "No action is needed.", "info"),
    Symptom("platform-notice", (r"Init provider bridge failed",),
        "The library onnxruntime_providers_shared did not load. That is harmless for the CPU "
        "provider, but providers in libraries of their own need it.",
        "If you use such a provider, ship that library beside ONNX Runtime's, as PyInstaller may "
        "not.", "info"),
)
# fmt: on
