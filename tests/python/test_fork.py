"""What a forked child can do with its parent's CPU session, as a worker of gunicorn does."""

import sys

import pytest
from programs import execute

PRELUDE = '''
import os, signal, sys, threading, time, numpy as np, winnow

def load(graph):
    text = f'<ir_version: 10, opset_import: ["": 18]> g {graph}'
    return winnow.InferenceSession(text.encode(), "cpu", threads=3)

def wait_for(child):
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

def fork():
    child = os.fork()
    if child == 0:
        signal.alarm(60)
    return child

X = np.ones((256, 256), np.float32)
PRODUCT = """(float[n, n] x) => (float[n, n] y, float[n, n] noise)
    { e = Neg(x)  y = MatMul(e, x)  noise = RandomUniformLike(x) }"""

def check(session):
    assert (session.run(["y"], {"x": X})[0] == -256).all()
'''


def run_program(program):
    result = execute(sys.executable, "-c", PRELUDE + program, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize(
    "in_child",
    [
        "pass",
        "del session",
        "check(session); session.trim(); check(session); del session",
        "session = load(PRODUCT); check(session)",
        "threading.Thread(target=time.sleep, args=(99,), daemon=True).start(); del session",
        "check(session); assert len(os.listdir('/proc/self/task')) == 3",
    ],
)
def test_a_child_uses_or_drops_a_session_and_exits(in_child):
    run_program(f"""
session = load(PRODUCT)
check(session)
if child := fork():
    wait_for(child)
    check(session)
else:
    {in_child}
""")


def test_a_child_runs_a_session_that_other_threads_were_running():
    run_program("""
session, stop = load(PRODUCT), threading.Event()
check(session)
def work():
    while not stop.is_set():
        check(session)
threads = [threading.Thread(target=work, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()
for _ in range(20):
    if not (child := fork()):
        check(session)
        session.trim()
        del session
        os._exit(0)
    wait_for(child)
stop.set()
for thread in threads:
    thread.join()
""")


def test_a_child_is_forked_while_another_thread_meets_new_shapes():
    run_program("""
session, stop, side = load(PRODUCT), threading.Event(), 64
def multiply():
    assert (session.run(["y"], {"x": X[:side, :side].copy()})[0] == -side).all()
def work():
    global side
    while not stop.is_set() and side < len(X):
        side += 1
        multiply()
thread = threading.Thread(target=work, daemon=True)
thread.start()
for _ in range(10):
    if not (child := fork()):
        multiply()
        os._exit(0)
    wait_for(child)
stop.set()
thread.join()
""")


def test_a_child_draws_its_own_numbers_unless_they_are_seeded():
    draws = run_program("""
session = load('''() => (double[4] free, double[4] seeded) {
    free = RandomUniform<shape = [4], dtype = 11>()
    seeded = RandomUniform<shape = [4], dtype = 11, seed = 1.0>() }''')
session.run(None, {})
def draw():
    print(*(numbers.tobytes().hex() for numbers in session.run(None, {})), flush=True)
for _ in range(2):
    if not (child := fork()):
        draw()
        sys.exit()
    wait_for(child)
draw()
""")
    free, seeded = zip(*map(str.split, draws), strict=True)
    assert (len(set(free)), len(set(seeded))) == (3, 1)


def test_ctrl_c_reaches_a_child_that_was_forked_during_the_main_threads_run():
    run_program("""
endless = load('''(int64 n) => (int64 y) { y = Loop(n, "", n) <body =
    b (int64 i, bool c, int64 s) => (bool d, int64 t) { d = Identity(c)  t = Neg(s) }> }''')
options, statuses = winnow.RunOptions(), []
def fork_and_interrupt():
    time.sleep(0.2)
    if not (child := fork()):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            os._exit(0)
        os._exit(1)
    statuses.append(os.waitpid(child, 0)[1])
    options.terminate = True
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=fork_and_interrupt).start()
try:
    endless.run(None, {"n": 2**62}, options)
except winnow.Cancelled:
    assert statuses == [0]
""")
