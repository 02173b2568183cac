"""Compiling a package's CUDA source with NVRTC, which needs no GPU."""

import re
from pathlib import Path

from flopwatch.errors import InputError, UnavailableError
from flopwatch.files import read_text
from flopwatch.hat.header import LARGEST_FILE_MB, Function, Package
from flopwatch.kernels import nvrtc, store

# Accera's source ends with host functions that launch the kernels, and NVRTC refuses `<<<`.
# They call this instead. It is never defined, so a kernel that does launch another fails to
# build, and is not timed without its child.
_NO_LAUNCH = "template <class... T> __device__ void flopwatch_cannot_launch(T...);\n#line 1\n"
_LAUNCH = re.compile(r"(?<![\w:])[\w:]+\s*(?:<[^<>;]*>\s*)?<<<[^;]*?>>>")
_TOOLKIT_HEADER = re.compile(r'cannot open source file "(crt/[^"]*|cuda[^"]*|mma\.h|nv/[^"]*)"')


def source_of(package: Package, function: Function) -> Path:
    assert function.kernel
    path = package.path.resolve().parent / function.kernel.source
    if not path.is_file():
        raise InputError(f"{function.place}: its source {path} is missing; put it there.")
    return path


def compile_provider(path: Path, place: str, target: str) -> bytes:
    """Compile to a cubin, with hatlib's options: C++17, fast math, and device code by default."""
    nvrtc.require_compiler()
    from cuda.pathfinder import find_nvidia_header_directory  # cuda-core depends on it

    text = _NO_LAUNCH + _LAUNCH.sub(
        lambda launch: "flopwatch_cannot_launch" + "\n" * launch[0].count("\n"),
        read_text(path, LARGEST_FILE_MB),
    )
    folders = [*filter(None, map(find_nvidia_header_directory, ("cudart", "nvcc", "cccl")))]
    key = f"hat {target} {nvrtc.version()} {folders} {text}"
    included = re.findall(r'include\s*[<"]([^>"\n]{1,200})', text)
    stands_alone = not any((path.parent / name).exists() for name in included)
    if stands_alone and (image := store.get("cubins", key)):
        return image

    try:
        image, _report = nvrtc.compile_text(text, path, target, folders, use_fast_math=True)
    except Exception as error:  # noqa: BLE001 (cuda-core does not export its error's class)
        said = [line for line in str(error).splitlines() if re.search("error|fatal", line)]
        cause = (said or [str(error)])[0].strip()[:300]
        if header := _TOOLKIT_HEADER.search(cause):
            raise UnavailableError(
                f"CUDA's header {header[1]} is missing; install the CUDA toolkit and set "
                "CUDA_PATH, or pip install 'cuda-toolkit[cudart,crt,cccl]'"
            ) from None
        if "flopwatch_cannot_launch" in cause:
            cause = "a kernel launches another, which is not supported"
        raise InputError(f"{place}: {path.name} does not compile: {cause}.") from None
    if stands_alone:
        store.put("cubins", key, image)
    return image
