from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patched(target: object, **attributes: object) -> Iterator[None]:
    """Set attributes of one object, methods included, for a while."""
    own = vars(target)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
