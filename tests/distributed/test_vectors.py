import sys

import numpy as np
import pytest

from pccore.distributed.shared import Inbox, Outbox
from pccore.distributed.vectors import ENTRIES_A_THREAD

needs_memfd = pytest.mark.skipif(sys.platform != "linux", reason="shared buffers need Linux")


@needs_memfd
def test_a_buffer_follows_the_size_and_type_of_its_vector():
    outbox, inbox = Outbox(threads=2), Inbox()
    for length, dtype in [(5, np.float32), (3 * ENTRIES_A_THREAD, np.float32), (9, np.float64), (0, np.float32)]:
        vector = np.arange(length, dtype=dtype)
        view = inbox.read(outbox.write(vector))
        assert np.array_equal(view, vector) and view.dtype == dtype and not view.flags.writeable
    outbox.close()


@needs_memfd
def test_the_same_path_on_another_machine_is_not_mistaken_for_the_buffer():
    outbox = Outbox(threads=1)
    probe = outbox.probe()
    assert Inbox().reaches(probe)
    assert not Inbox().reaches(probe._replace(name="pccore-elsewhere"))
    outbox.close()
    assert not Inbox().reaches(probe)
