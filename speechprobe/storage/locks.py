"""A lock between processes, also on file systems that offer none."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock

_NO_LOCKING = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on NFS without its lock service


@contextmanager
def lock(path: Path) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path))
        except OSError as error:
            if error.errno not in _NO_LOCKING:
                raise
            held.enter_context(SoftFileLock(path.with_name(path.name + ".soft")))
        yield
