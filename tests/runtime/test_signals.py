"""Python's signal handlers get their turn during a call. Each case has its own process, which may never end."""

import subprocess
import sys

import pytest

# Adds 1 to each element, `n` times. A negative `n` makes it loop for ever.
COUNT = """
func.func @main(%x: tensor<SIZExi64> ATTRIBUTES, %n: tensor<i64>) -> tensor<SIZExi64> {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %ones = stablehlo.constant dense<1> : tensor<SIZExi64>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i64>, tensor<SIZExi64>
  cond {
    %go = stablehlo.compare NE, %i, %n, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i64>
    %more = stablehlo.add %y, %ones : tensor<SIZExi64>
    stablehlo.return %next, %more : tensor<i64>, tensor<SIZExi64>
  }
  return %0#1 : tensor<SIZExi64>
}"""
PRELUDE = """
import asyncio, dataclasses, os, signal, sys, threading, numpy, stepwell
module, x = stepwell.compile(sys.argv[1]), numpy.zeros(int(sys.argv[2]), "i8")
def soon(number):
    threading.Timer(0.2, os.kill, [os.getpid(), number]).start()
def stop(*_):
    raise TimeoutError
def stops(function, number):
    signal.signal(number, stop)
    soon(number)
    try:
        function(x, -1)
    except TimeoutError:
        return True
"""


def output(script, size=16384, donated=False):
    text = COUNT.replace("SIZE", str(size)).replace("ATTRIBUTES", "{tf.aliasing_output = 0 : i32}" * donated)
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script, text, str(size)], text=True, timeout=60)


@pytest.mark.parametrize(("size", "donated"), [(4, False), (16384, False), (16384, True)])
def test_a_handler_that_raises_ends_the_call(size, donated):
    script = """
numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1, signal.SIGRTMIN, signal.SIGTERM]
print(all(stops(module, number) for number in numbers), module(x * 0, 3)[0])"""
    assert output(script, size, donated) == "True 3\n"


@pytest.mark.parametrize("donated", [False, True])
def test_the_call_goes_on_after_a_handler_that_returns(donated):
    script = """
turns = []
signal.signal(signal.SIGALRM, lambda *_: turns.append(module(numpy.zeros_like(x), 2)[0]))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
y = module(x, 200_000)
signal.setitimer(signal.ITIMER_REAL, 0)
print(set(y.tolist()), len(turns) > 2, set(map(int, turns)))"""
    assert output(script, donated=donated) == "{200000} True {2}\n"


def test_asyncio_still_hears_of_a_signal_that_came_during_a_call():
    script = """
async def main():
    heard = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    print(stops(module, signal.SIGTERM), await heard.wait())
asyncio.run(main())
print(signal.set_wakeup_fd(-1))"""
    assert output(script) == "True True\n-1\n"


def test_the_child_of_a_fork_hears_its_own_signals():
    script = """
module(x, 1)
if os.fork() == 0:
    os._exit(7 * stops(module, signal.SIGINT))
y = module(x, 300_000)  # The child's Ctrl-C would stop it with an error, as its argument is donated.
print(y[0], os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert output(script, donated=True) == "300001 7\n"


def test_code_that_cannot_resume_stops_for_ctrl_c_alone():
    script = """
older = type(module["main"])(module["main"].program, dataclasses.replace(module["main"].entry, resumes=False))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
print(older(x, 50_000)[0], stops(older, signal.SIGINT))
signal.setitimer(signal.ITIMER_REAL, 0)"""
    assert output(script, donated=True) == "50000 True\n"
