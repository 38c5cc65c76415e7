"""The generated code with which threads share a job.

The caller works too, and claims tiles like any helper. So it never waits for a helper to wake,
and finishes alone if there are none, as after a fork. Helpers spin briefly between jobs, since
waking one takes longer than many a whole job, and then sleep on a lock. A thread that spins
keeps offering its CPU to others, because the one that it waits for may be queueing for that very CPU.
"""

import ctypes
import enum
import sys

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.driver import Job, tile_runner
from nonlin.backends.cpu.ir import Function, Integer, Value, Variable
from nonlin.backends.cpu.targets import Target

MOST_THREADS = 1024
CALLER = 0  # Its number among the threads.
_SPINS = 2000  # Some tens of microseconds.
_SPINS_PER_YIELD = 256


class Word(enum.IntEnum):
    """The words of the pool's shared state."""

    THREADS = 0  # How many may work on a job, the caller included.
    OWNED = 1  # A second caller finds this set, and works alone.
    JOB = 2
    TILES = 3
    TEAM = 4  # How many threads may join the current job; 0 between jobs.
    NEXT_TILE = 16  # These two are written most, so each has its own cache line.
    BUSY_HELPERS = 32
    SLEEPERS = 48  # Two words for each thread: whether it is asleep, and its lock.


STATE_WORDS = Word.SLEEPERS + 2 * MOST_THREADS


def python_function(code: Function, name: str) -> Value:
    return code.address(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)


def yield_cpu(code: Function) -> None:
    """Let any other thread that is waiting for this CPU have it."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    code.call("i32", code.address(ctypes.cast(function, ctypes.c_void_p).value or 0))


class _State:
    """Atomic access to the shared words."""

    def __init__(self, code: Function, target: Target, words: Value) -> None:
        self.code, self.target, self.words = code, target, words

    def _at(self, word: Integer) -> Value:
        return self.words.word(word if isinstance(word, Value) else int(word))

    def get(self, word: Integer) -> Value:
        return self.code.emit("i64", f"load atomic i64, {self._at(word)} seq_cst, align 8")

    def update(self, word: Integer, how: str, value: Integer) -> Value:
        """Apply "xchg", "add" or "sub", and return what was there before."""
        return self.code.emit("i64", f"atomicrmw {how} {self._at(word)}, {self.code.integer(value)} seq_cst")

    def set(self, word: Integer, value: Integer) -> None:
        self.update(word, "xchg", value)

    def spin(self, turns: Variable) -> None:
        """One turn of waiting."""
        turns.set(turns.get() + 1)
        with self.code.when((turns.get() % _SPINS_PER_YIELD).equals(0)):
            yield_cpu(self.code)
        if self.target.is_x86:
            self.code.intrinsic("void", "x86.sse2.pause")
        else:
            self.code.intrinsic("void", "aarch64.isb", self.code.literal("i32", 15))

    def work(self, team: Value) -> None:
        """Claim runs of tiles: long ones first, for the caches' sake, then shorter, to end together."""
        code, tiles = self.code, self.get(Word.TILES)
        job = self.get(Word.JOB).cast("inttoptr", "ptr")
        with code.repeat() as done:
            run = code.larger(code.larger(tiles - self.get(Word.NEXT_TILE), 0) // (team * 2), 1)
            begin = self.update(Word.NEXT_TILE, "add", run)
            code.jump_if(begin >= tiles, done)
            code.call(
                "void", code.address(tile_runner(self.target)), begin, code.smaller(begin + run, tiles), job
            )

    def asleep(self, thread: Integer) -> Integer:
        """The word that a thread sets before it sleeps. Whoever clears it owes the thread a wake-up."""
        return thread * 2 + int(Word.SLEEPERS)

    def _lock(self, thread: Integer) -> Value:
        return self.get(self.asleep(thread) + 1).cast("inttoptr", "ptr")

    def sleep(self, thread: Integer) -> None:
        acquire = python_function(self.code, "PyThread_acquire_lock")
        self.code.call("i32", acquire, self._lock(thread), self.code.literal("i32", 1))

    def wake(self, thread: Integer) -> None:
        word = self.asleep(thread)  # Reading it first leaves its cache line shared while all are awake.
        with self.code.when(self.get(word) > 0), self.code.when(self.update(word, "xchg", 0) > 0):
            self.code.call("void", python_function(self.code, "PyThread_release_lock"), self._lock(thread))

    def wait_for_helpers(self) -> None:
        """A helper that takes long has lost its CPU. The caller then sleeps, so that it can have this one."""
        code, turns = self.code, self.code.variable(0)
        with code.repeat(lambda: self.get(Word.BUSY_HELPERS) > 0):
            self.spin(turns)
            with code.when(turns.get() >= _SPINS):
                self.set(self.asleep(CALLER), 1)
                # If the last helper left meanwhile, it may or may not have seen that. This settles it.
                with code.when(self.get(Word.BUSY_HELPERS).equals(0)):
                    self.wake(CALLER)
                self.sleep(CALLER)


@jit.once
def caller(target: Target) -> int:
    """The address of run(state, job), which returns when the whole job is done."""
    code = jit.new_function("share", "void", "ptr", "ptr")
    state, job = _State(code, target, code.arguments[0]), code.arguments[1]
    tiles = Job(job).tiles()
    team = code.smaller(state.get(Word.THREADS), tiles // Job(job).tiles_per_thread)
    alone, finished = code.label(), code.label()
    code.jump_if(team < 2, alone)
    code.jump_if(state.update(Word.OWNED, "xchg", 1) > 0, alone)

    state.set(Word.JOB, job.cast("ptrtoint", "i64"))
    state.set(Word.TILES, tiles)
    state.set(Word.NEXT_TILE, 0)
    state.set(Word.TEAM, team)
    with code.loop(1, team) as helper:
        state.wake(helper)
    state.work(team)
    state.set(Word.TEAM, 0)
    state.wait_for_helpers()
    state.set(Word.OWNED, 0)
    code.jump(finished, then=alone)

    code.call("void", code.address(tile_runner(target)), 0, tiles, job)
    code.place(finished)
    return jit.compile_function(code, target)


@jit.once
def helper(target: Target) -> int:
    """The address of help(state, number), the life of one helper thread. Numbers start at 1."""
    code = jit.new_function("help", "void", "ptr", "i64")
    state, number = _State(code, target, code.arguments[0]), code.arguments[1]
    with code.repeat():
        idle = code.variable(0)
        with code.repeat(lambda: idle.get() < _SPINS):
            state.spin(idle)
            wanted = state.get(Word.TEAM) > number
            with code.when(wanted), code.when(state.get(Word.NEXT_TILE) < state.get(Word.TILES)):
                state.update(Word.BUSY_HELPERS, "add", 1)
                # The job may have ended meanwhile. From here on, its caller waits for this thread.
                team = state.get(Word.TEAM)
                with code.when(team > number):
                    state.work(team)
                with code.when(state.update(Word.BUSY_HELPERS, "sub", 1).equals(1)):
                    state.wake(CALLER)
                idle.set(0)
        state.set(state.asleep(number), 1)
        state.sleep(number)
    return jit.compile_function(code, target)
