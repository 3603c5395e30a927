import gc
import weakref

import pytest

from fvrepro.runtime.garbage_collection import freeze_allocations


class ReferenceCycle:
    def __init__(self):
        self.reference = self


def test_only_cycles_created_after_the_block_are_collected():
    with freeze_allocations():
        frozen = weakref.ref(ReferenceCycle())
    collectable = weakref.ref(ReferenceCycle())
    gc.collect()
    assert frozen() is not None and collectable() is None


@pytest.mark.parametrize("is_enabled", [False, True])
def test_an_exception_restores_the_collectors_state(is_enabled, request):
    request.addfinalizer(gc.enable)
    (gc.enable if is_enabled else gc.disable)()
    with pytest.raises(ImportError), freeze_allocations():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled() == is_enabled
