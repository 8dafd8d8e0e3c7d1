"""Child processes that cannot outlive their parent."""

import multiprocessing
import os
import threading


def exit_with_parent() -> None:
    """In a `multiprocessing` child: exit at once when the parent ends, even by kill -9."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def wait_and_exit() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_and_exit, name="exit-with-parent", daemon=True).start()
