"""The generated function through which XLA runs a job, on XLA's threads: a second pool would fight them."""

from nonlin.adapters.jax import internals as xla
from nonlin.backends.cpu import jit
from nonlin.backends.cpu.driver import TILES_PER_THREAD, Job, tile_runner
from nonlin.backends.cpu.ir import WORD, Function, Integer, Value
from nonlin.backends.cpu.pool import python_function, yield_cpu
from nonlin.backends.cpu.targets import Target

# The words that threads share. They are on the heap, since a thread may start after the job has ended.
_NEXT_TILE, _TILES_DONE, _USERS, _RUN, _JOB = range(5)


def _add(word: Value, amount: Integer) -> Value:
    """Add atomically, and return what was there before."""
    return word.code.emit("i64", f"atomicrmw add {word}, {word.code.integer(amount)} seq_cst")


def _work(shared: Value, target: Target) -> None:
    code, job, run = shared.code, shared.word(_JOB), shared.word(_RUN).load()
    tiles = Job(job).tiles()
    with code.repeat() as done:
        begin = _add(shared.word(_NEXT_TILE), run)
        code.jump_if(begin >= tiles, done)
        end = code.smaller(begin + run, tiles)
        code.call("void", code.address(tile_runner(target)), begin, end, job)
        _add(shared.word(_TILES_DONE), end - begin)


def _leave(shared: Value) -> None:
    with shared.code.when(_add(shared.word(_USERS), -1).equals(1)):
        shared.code.call("void", python_function(shared.code, "PyMem_RawFree"), shared)


@jit.once
def _helper(target: Target) -> int:
    code = jit.new_function("xla_task", "void", "ptr")
    _work(code.arguments[0], target)
    _leave(code.arguments[0])
    return jit.compile_function(code, target)


def _call_xla(frame: Value, function: int, *fields: Value) -> None:
    """Call a function of XLA's that takes a structure with a context and these fields. Pass on its error."""
    code = frame.code
    words: list[Integer] = [WORD * (3 + len(fields)), 0, frame.word(xla.FRAME_CONTEXT).load(), *fields]
    structure = code.allocate(f"[{len(words)} x i64]")
    for index, word in enumerate(words):
        structure.word(index).store(word)
    error = code.call("ptr", frame.word(xla.FRAME_API).load("ptr").word(function).load("ptr"), structure)
    with code.when(~error.equals(code.address(0))):
        code.ret(error)


def _share(frame: Value, job: Value, length: int, target: Target) -> None:
    """Run the job with helpers and return, if it is large and there are any."""
    code, tiles = frame.code, Job(job).tiles()
    threads = code.allocate("i64")
    threads.store(1)
    with code.when(tiles >= 2 * TILES_PER_THREAD):
        _call_xla(frame, xla.API_THREAD_COUNT, threads)
    team, alone = code.smaller(threads.load(), tiles // TILES_PER_THREAD), code.label()
    code.jump_if(team < 2, alone)
    shared = code.call("ptr", python_function(code, "PyMem_RawCalloc"), _JOB + length, WORD)
    code.jump_if(shared.equals(code.address(0)), alone)
    for index in range(length):
        shared.word(_JOB + index).store(job.word(index).load())
    shared.word(_USERS).store(team)
    shared.word(_RUN).store(tiles // (team * 8) + 1)
    with code.loop(1, team):
        _call_xla(frame, xla.API_SCHEDULE, code.address(_helper(target)), shared)
    _work(shared, target)
    with code.repeat(lambda: _add(shared.word(_TILES_DONE), 0) < tiles):
        yield_cpu(code)
    _leave(shared)
    code.ret(code.address(0))
    code.place(alone)


def _give_version_if_asked(code: Function, frame: Value, major: int, minor: int) -> None:
    extension = frame.word(xla.FRAME_EXTENSION).load("ptr")
    with code.when(~extension.equals(code.address(0))):
        kind = extension.word(xla.EXTENSION_TYPE).load("i32")
        with code.when(kind.equals(xla.ASKS_FOR_METADATA)):
            version = extension.word(xla.EXTENSION_METADATA).load("ptr").word(xla.METADATA_VERSION)
            version.store(code.literal("i32", major))
            (version + 4).store(code.literal("i32", minor))
            code.ret(code.address(0))


def handler(blank: bytes, arguments: int, results: int, version: tuple[int, int], target: Target) -> int:
    """The address of a function that puts a call's buffers into the job, and runs it."""
    code = jit.new_function("xla", "ptr", "ptr")
    (frame,), words = code.arguments, memoryview(blank).cast("q")
    _give_version_if_asked(code, frame, *version)
    job = code.allocate(f"[{len(words)} x i64]")
    for index, word in enumerate(words):
        job.word(index).store(word)
    lists = {xla.FRAME_ARGUMENTS: arguments, xla.FRAME_RESULTS: results}
    buffers = [frame.word(at).load("ptr").word(i).load("ptr") for at, n in lists.items() for i in range(n)]
    for index, buffer in enumerate(buffers):
        pointer = Job(job).pointers.word(index)
        pointer.store(pointer.load() + buffer.word(xla.BUFFER_DATA).load())
    _share(frame, job, len(words), target)
    code.call("void", code.address(tile_runner(target)), 0, Job(job).tiles(), job)
    code.ret(code.address(0))
    return jit.compile_function(code, target)
