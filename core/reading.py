"""Reading a file that may be gone or unreadable, such as those of /proc and /sys."""


def read_or_empty(path: str | bytes, most: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(most)
    except OSError:
        return b""
