"""Changes to a command's process, to be passed as `before` to `commands.attempt`."""

import errno
import functools
import json
import os
import resource
import shutil
import signal
import threading
import time
from pathlib import Path


def _is_open(descriptor, name):
    return os.readlink(f"/proc/self/fd/{descriptor}").replace("/.emmt-", "/").endswith(f"/{name}")


def fill_disk_at_sync(name):
    stock = os.fsync

    def fsync(descriptor):
        if _is_open(descriptor, name):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        stock(descriptor)

    os.fsync = fsync


def kill_at_sync(name, count=1):
    """SIGKILL the command and its forks when one has written `name` for the `count`th time, leaving it cut short."""
    stock, seen = os.fsync, []
    os.setpgid(0, 0)

    def fsync(descriptor):
        if _is_open(descriptor, name):
            seen.append(name)
            if len(seen) == count:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 100)
                os.killpg(0, signal.SIGKILL)
        stock(descriptor)

    os.fsync = fsync


def limit_file_size(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def load_unsafely():
    """Load checkpoints as the torch of fairseq's day did."""
    import torch

    torch.load = functools.partial(torch.load, weights_only=False)


def kill_parent_at_sync(name):
    """SIGKILL the command alone, when one of its forks writes `name`."""
    stock, command = os.fsync, os.getpid()

    def fsync(descriptor):
        if _is_open(descriptor, name):
            os.kill(command, signal.SIGKILL)
        stock(descriptor)

    os.fsync = fsync


def be_a_rank(path):
    """Keep gloo on loopback, and save this rank's own updates and weights; fairseq saves only the first's."""
    import torch
    from fairseq_cli import train

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    stock = train.train

    def train_and_save(cfg, trainer, *args):
        result = stock(cfg, trainer, *args)
        torch.save((trainer.get_num_updates(), dict(trainer.get_model().named_parameters())), path)
        return result

    train.train = train_and_save


def fit_batches_of(sentences, seen, from_update=0):
    """A GPU with room for so many sentences. The numbers of those that are trained on are added to the file `seen`."""
    import torch

    import fairseq_emmt

    fairseq_emmt.register()
    from fairseq_emmt.core.task import Task

    stock = Task.train_step

    def train_step(task, sample, model, criterion, optimizer, update_num, ignore_grad=False):
        if len(sample["id"]) > sentences and update_num >= from_update:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        with open(seen, "a") as file:
            print(*sample["id"].tolist(), file=file)
        return stock(task, sample, model, criterion, optimizer, update_num, ignore_grad)

    Task.train_step = train_step


def kill_when_found(pattern):
    """SIGKILL the command alone, as soon as such a file is in its folder."""

    def watch():
        while not any(Path().glob(pattern)):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def kill_at_removal(name):
    """SIGKILL the command when it is about to remove a folder of this name."""
    stock = shutil.rmtree

    def rmtree(path, *args, **kwargs):
        if Path(path).name == name:
            os.kill(os.getpid(), signal.SIGKILL)
        stock(path, *args, **kwargs)

    shutil.rmtree = rmtree


def watch_table(log, kill_at=None):
    """Log the texts of each batch of `--table`, and SIGKILL the command in the batch of that number."""
    from fairseq_emmt import Translator
    from fairseq_emmt.catalogue import translate

    stock, translate._BATCH_CHARACTERS = Translator.run, 100

    def logged(self, requests):
        with open(log, "a") as file:
            print(json.dumps([request.text for request in requests]), file=file)
        if Path(log).read_text().count("\n") == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return stock(self, requests)

    Translator.run = logged


def keep_the_work():
    remove = shutil.rmtree
    shutil.rmtree = lambda path, *args, **kwargs: str(path).endswith(".training") or remove(path, *args, **kwargs)
