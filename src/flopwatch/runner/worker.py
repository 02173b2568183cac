"""A process that runs jobs for us, so that a crash, a hang or a lack of memory ends only it."""

import contextlib
import ctypes
import faulthandler
import mmap
import os
import pickle
import queue
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import cloudpickle
import psutil

from flopwatch.errors import FlopwatchError, InputError, describe

T = TypeVar("T")
_STEP = struct.Struct("d496s")  # after a count of 8 bytes: the patience and the label
_PULSE_BYTES = 8 + _STEP.size
_START_UP_SECONDS = 60.0
_PR_SET_PDEATHSIG = 1
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from flopwatch.runner.worker import serve; serve()"


class WorkerLostError(FlopwatchError):
    """A job ended its worker. `during` is the label of the last pulse."""

    def __init__(self, reason: str, during: str, *, hung: bool = False) -> None:
        super().__init__(reason)
        self.during, self.hung = during, hung


class Pulse:
    """A job's sign of life, and a label for what it is doing.

    It is shared memory, which the parent looks at now and then: a message would wake the parent
    in the middle of a timing.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory, self._count = memory, 0

    def __call__(self, label: str, patience: float = 0) -> None:
        """With `patience`, this step may take that many seconds whatever the timeout."""
        self._memory[8:] = _STEP.pack(patience, label.encode())
        self.again()

    def again(self) -> None:
        self._count += 1
        self._memory[:8] = self._count.to_bytes(8)


class Worker:
    """Starts its process on first use, and a new one after each loss."""

    def __init__(self, timeout: float, environment: Mapping[str, str] | None = None) -> None:
        self._timeout, self._environment = timeout, environment or {}
        self._child: _Child | None = None

    def call(self, job: Callable[..., T], *arguments: Any, loading: bool = False) -> T:
        """Run `job(pulse, *arguments)`. With no pulse for `timeout` seconds, it has hung.

        A job that is only `loading` libraries gets at least as long as a worker's start.
        An `InputError` is raised again here. Any other exception costs the worker, whose state
        may be spoilt, and becomes a `WorkerLostError`.
        """
        request = cloudpickle.dumps((job, arguments))
        self._child = self._child or _Child(self._environment)
        try:
            return self._child.call(request, max(self._timeout, _START_UP_SECONDS * loading))  # type: ignore[no-any-return]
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
        if self._child:
            self._child.kill()
            self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Child:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._files = contextlib.ExitStack()
        self._log = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shared = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shared.truncate(_PULSE_BYTES)
        self._pulse = self._files.enter_context(mmap.mmap(shared.fileno(), _PULSE_BYTES))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(shared.fileno()), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
            pass_fds=[shared.fileno()],
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("closed", None))

    def call(self, request: bytes, timeout: float) -> Any:
        assert self._process.stdin
        logged = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

        seen, since = self._pulse[:8], time.monotonic()
        while True:
            try:
                kind, value = self._replies.get(timeout=min(0.25, timeout / 4))
            except queue.Empty:
                # A process that the job forked may hold the pipe open after the worker's death.
                kind = "waiting" if self._process.poll() is None else "closed"
            patience, label = _STEP.unpack(self._pulse[8:])
            during = label.rstrip(b"\0").decode(errors="replace")
            if kind == "done":
                return value
            if kind == "refused":
                raise InputError(value)
            if kind != "waiting":
                raise WorkerLostError(value if kind == "raised" else self._death(logged), during)
            if self._pulse[:8] != seen:
                seen, since = self._pulse[:8], time.monotonic()
            allowed = max(timeout, patience if any(seen) else _START_UP_SECONDS)
            if time.monotonic() - since > allowed:
                reason = (
                    f"hung: no progress for {allowed:g} s; if it is only slow, raise the timeout"
                )
                raise WorkerLostError(reason, during, hung=True)

    def _death(self, logged: int) -> str:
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
        text = os.pread(self._log.fileno(), 2**16, max(logged, end - 2**16)).decode(
            errors="replace"
        )
        said, _, trace = text.partition("Fatal Python error")
        where = trace.partition("Current thread")[2].splitlines()[1:2]
        words = " ".join(line.strip() for line in said.strip().splitlines()[-1:] + where)
        return f"crashed: the worker {cause}" + (f": {words[:300]}" if words else "")

    def kill(self) -> None:
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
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


def serve() -> None:
    """The worker's main loop."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):  # when memory runs out, we are the one to go
            Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    pulse = Pulse(mmap.mmap(int(sys.argv[1]), _PULSE_BYTES))
    del sys.argv[1:]

    # Jobs may print and read, so the pipes move away from the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            _answer(pickle.load(requests), pulse, replies)


def _answer(request: bytes, pulse: Pulse, replies: IO[bytes]) -> None:
    try:
        job, arguments = pickle.loads(request)
        pulse("")
        reply = cloudpickle.dumps(("done", job(pulse, *arguments)))
    except InputError as error:
        reply = pickle.dumps(("refused", str(error)))
    except BaseException as error:  # noqa: BLE001
        reply = pickle.dumps(("raised", f"crashed: {describe(error)}"))
    replies.write(reply)
    replies.flush()
