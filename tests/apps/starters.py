"""Ways in which a job starts work that would outlive it. Each notes that work's process."""

import asyncio
import multiprocessing
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

from sample import ledger


def linger(label):
    ledger.note("lingers", label)
    time.sleep(120)


def script(label):
    """A shell, whose own child is the one that lingers."""
    entry = f'{{"event": "lingers", "label": {label}, "pid": \'$!\', "at": 0}}'
    return f"sleep 120 & echo '{entry}' >> {ledger.path}; wait"


def shell(label):
    subprocess.run(script(label), shell=True)


def own_session(label):
    subprocess.run(script(label), shell=True, start_new_session=True)


def empty_environment(label):
    subprocess.run(script(label), shell=True, env={})


def process_pool(label):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(linger, label).result()


def multiprocessing_pool(label):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(linger, [label])


async def forgotten_pool(label):
    pool = multiprocessing.get_context("fork").Pool(1)
    pool.apply_async(linger, [label])
    await asyncio.Event().wait()


async def async_shell(label):
    process = await asyncio.create_subprocess_shell(script(label))
    try:
        await process.wait()
    finally:
        process.kill()  # only the shell


async def async_process(label):
    multiprocessing.get_context("fork").Process(target=linger, args=[label]).start()
    await asyncio.Event().wait()


async def in_executor(label):
    await asyncio.get_running_loop().run_in_executor(None, shell, label)


async def to_thread(label):
    await asyncio.to_thread(linger, label)


ALL = [
    shell,
    own_session,
    empty_environment,
    process_pool,
    multiprocessing_pool,
    forgotten_pool,
    in_executor,
    async_shell,
    async_process,
    to_thread,
]
