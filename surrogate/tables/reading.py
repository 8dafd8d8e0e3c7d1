"""One message for each way in which a file can fail to open."""

import csv
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from surrogate.errors import InputError, did_you_mean

# What the parsers of the formats raise on a damaged file, or one of another format.
_DAMAGE = (
    *(ValueError, KeyError, TypeError, AttributeError, IndexError, EOFError, OSError, SyntaxError),
    *(RecursionError, csv.Error, zipfile.BadZipFile, zlib.error, pa.ArrowException),
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading `path` into an `InputError`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the table's file.")
    if not path.is_file():
        alike = [file.name for file in path.parent.glob(f"*{path.suffix}")][:20]
        cure = did_you_mean(path.name, alike) if alike else "Check its name and folder."
        raise InputError(f"There is no file {path}. {cure}")
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8', or as .xlsx)."
        ) from error
    except PermissionError as error:
        raise InputError(
            f"{path} cannot be opened. Close it elsewhere, or check your rights."
        ) from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} cannot be read as a {path.suffix} table ({type(error).__name__}: {error}). "
            "Check that the file is whole, and that its suffix names its format."
        ) from error
