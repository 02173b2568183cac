"""A process that runs jobs for us, so that a crash, a hang or a lack of memory ends only it."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import queue
import signal
import site
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple, TypeVar

import cloudpickle
import psutil

from flopwatch.devices.placement import showing_only
from flopwatch.errors import FlopwatchError, InputError, describe, require_posix
from flopwatch.signals import die_with_parent

T = TypeVar("T")
LOADING_SECONDS = 60.0
"""The patience for starting a worker or loading a library, however short the timeout."""
_STEP = struct.Struct("d8s488s")  # after a count of 8 bytes: the patience, the step and the name
_HEARTBEAT_BYTES = 8 + _STEP.size
# Our own interpreter gets our path. Another keeps its own, followed by our installed packages.
_BOOT = (
    "import sys; home, whose, *ours = sys.argv[2:]; "
    "path = ours if whose == 'ours' else sys.path + ours; "
    "sys.path.insert(0, home); import flopwatch; sys.path[:] = path; "
    "from flopwatch.runner.worker import serve; serve()"
)


class WorkerSpec(NamedTuple):
    """How to start a worker."""

    timeout: float = 60
    """With no heartbeat for this many seconds, it has hung."""
    environment: Mapping[str, str] = MappingProxyType({})
    gpu: int | None = None
    """The one GPU that it sees, which it knows as `cuda:0`. None shows it all of ours."""
    python: str = sys.executable
    folder: Path | None = None
    """Its working folder, if not ours."""


class WorkerLostError(FlopwatchError):
    """A call ended its worker. `name` and `step` are those of the last heartbeat."""

    def __init__(self, reason: str, name: str = "", step: str = "", *, hung: bool = False) -> None:
        super().__init__(reason)
        self.name, self.step, self.hung = name, step, hung


class Heartbeat:
    """A worker's sign of life, which also says whose code is running.

    It is shared memory, which the parent polls: a message would wake the parent in the middle of
    a timing. One that is made without `memory` has no reader.
    """

    def __init__(self, memory: mmap.mmap | None = None) -> None:
        self._memory, self._count = memory or bytearray(_HEARTBEAT_BYTES), 0

    def __call__(self, name: str = "", step: str = "", patience: float = 0) -> None:
        """Say that the worker is alive, and whose code runs.

        With `patience`, what follows may take that many seconds whatever the timeout.
        """
        self._memory[8:] = _STEP.pack(patience, step.encode(), name.encode(errors="replace"))
        self.again()

    def again(self) -> None:
        self._count += 1
        self._memory[:8] = self._count.to_bytes(8)


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Starts its process on first use, and a new one after each loss."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._child: _Child | None = None
        self._closing = threading.Lock()  # one thread may close it while another waits for it

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(heartbeat, *arguments)` in the worker.

        An `InputError` is raised again here. Any other exception costs the worker, whose state
        may be spoilt, and becomes a `WorkerLostError`.
        """
        self.start(function, *arguments)
        return self.receive()  # type: ignore[no-any-return]

    def start(self, function: Callable[..., object], *arguments: Any) -> None:
        """Begin a `call`, and do not wait for it."""
        self.send((function, arguments))

    def send(self, value: object) -> None:
        """Give a value to the `exchange` in which the function is waiting."""
        request = cloudpickle.dumps(value)
        child = self._child = self._child or _Child(self._spec)
        with self._closed_on_error():
            child.send(request)

    def receive(self) -> Any:
        """Wait for the value that the function next passes to `exchange`, or returns."""
        if not (child := self._child):
            raise WorkerLostError("was stopped")
        with self._closed_on_error():
            return child.receive(self._spec.timeout)

    def suspend(self) -> None:
        """Stop all its threads, and the processes that it has started, until the next `send`."""
        if child := self._child:
            child.suspend()

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except BaseException:
            self.close()
            raise

    @property
    def running(self) -> bool:
        return self._child is not None

    def close(self) -> None:
        """End the process and whatever it has started."""
        with self._closing:
            if self._child:
                self._child.kill()
                self._child = None

    def __exit__(self, *_: object) -> None:
        self.close()


class _Child:
    def __init__(self, spec: WorkerSpec) -> None:
        require_posix()
        self._files = contextlib.ExitStack()
        self._log = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shared = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        os.write(shared.fileno(), bytes(_HEARTBEAT_BYTES))  # on a full disk, a hole gives SIGBUS
        self._heartbeat = self._files.enter_context(mmap.mmap(shared.fileno(), _HEARTBEAT_BYTES))
        self._heartbeat[8:] = _STEP.pack(LOADING_SECONDS, b"", b"")
        ours = spec.python == sys.executable
        path = ["ours", *sys.path] if ours else ["theirs", *site.getsitepackages()]
        visible = {} if spec.gpu is None else showing_only(spec.gpu)
        home = Path(__file__).parents[2]
        self._process = subprocess.Popen(
            [spec.python, "-P", "-c", _BOOT, str(shared.fileno()), home, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=spec.folder,
            env={**os.environ, **spec.environment, **visible},
            pass_fds=[shared.fileno()],
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        self._logged, self._suspended = 0, False
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("closed", None))

    def suspend(self) -> None:
        self._suspended = True
        self._signal_group(signal.SIGSTOP)

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def send(self, request: bytes) -> None:
        assert self._process.stdin
        self._logged = os.fstat(self._log.fileno()).st_size
        if self._suspended:
            self._suspended = False
            self._signal_group(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def receive(self, timeout: float) -> Any:
        seen, since = self._heartbeat[:8], time.monotonic()
        while True:
            try:
                kind, value = self._replies.get(timeout=min(0.25, timeout / 4))
            except queue.Empty:
                # A process that the call forked may hold the pipe open after the worker's death.
                kind = "waiting" if self._process.poll() is None else "closed"
            patience, *texts = _STEP.unpack(self._heartbeat[8:])
            step, name = (text.rstrip(b"\0").decode(errors="replace") for text in texts)
            if kind == "done":
                return value
            if kind == "refused":
                raise InputError(value)
            if kind != "waiting":
                reason = value if kind == "raised" else self._describe_death(self._logged)
                raise WorkerLostError(reason, name, step)
            if self._heartbeat[:8] != seen:
                seen, since = self._heartbeat[:8], time.monotonic()
            allowed = max(timeout, patience)
            if time.monotonic() - since > allowed:
                reason = (
                    f"hung: no progress for {allowed:g} s; if it is only slow, raise the timeout"
                )
                raise WorkerLostError(reason, name, step, hung=True)

    def _describe_death(self, logged: int) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "crashed: the worker stopped answering"
        if status == -signal.SIGKILL:
            return "crashed: the worker was killed (SIGKILL), most likely for lack of memory"
        cause = f"exited with status {status}"
        if status < 0:
            names = {known.value: known.name for known in signal.Signals}
            cause = f"died of {names.get(-status, -status)} ({signal.strsignal(-status)})"
        end = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 2**16, max(logged, end - 2**16))
        said, _, trace = tail.decode(errors="replace").partition("Fatal Python error")
        where = trace.partition("Current thread")[2].splitlines()[1:2]
        words = " ".join(line.strip() for line in said.strip().splitlines()[-1:] + where)
        return f"crashed: the worker {cause}" + (f": {words[:300]}" if words else "")

    def kill(self) -> None:
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._signal_group(signal.SIGKILL)
        for process in descendants:  # some may have left the group
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        with contextlib.suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        self._listener.join(1)
        self._files.close()


_pipes: list[IO[bytes]] = []
"""In a worker: its requests and its replies."""


def exchange(value: object) -> Any:
    """Within a call, give the parent a value, and wait for the one that it sends back."""
    requests, replies = _pipes
    replies.write(cloudpickle.dumps(("done", value)))
    replies.flush()
    return pickle.loads(pickle.load(requests))


def serve() -> None:
    """The worker's main loop."""
    die_with_parent()
    with contextlib.suppress(OSError):  # when memory runs out on Linux, we are the one to go
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    heartbeat = Heartbeat(mmap.mmap(int(sys.argv[1]), _HEARTBEAT_BYTES))
    del sys.argv[1:]

    # Calls may print and read, so the pipes move away from the standard streams.
    requests, replies = _pipes[:] = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            _answer(pickle.load(requests), heartbeat, replies)


def _answer(request: bytes, heartbeat: Heartbeat, replies: IO[bytes]) -> None:
    try:
        heartbeat(patience=LOADING_SECONDS)  # unpickling imports modules
        function, arguments = pickle.loads(request)
        heartbeat()
        reply = cloudpickle.dumps(("done", function(heartbeat, *arguments)))
    except InputError as error:
        reply = pickle.dumps(("refused", str(error)))
    except BaseException as error:  # noqa: BLE001
        reply = pickle.dumps(("raised", f"crashed: {describe(error)}"))
    replies.write(reply)
    replies.flush()
