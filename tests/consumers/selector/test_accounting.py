import numpy as np

from flesim.consumers.selector.accounting import MOST_UNCOMMITTED_BYTES, Accounting, Checked
from flesim.producers.replay import Share
from flesim.producers.settings import PartitionSettings
from flesim.stream.data.outcome import TallyLayout
from flesim.stream.delivery.protocol import Result
from tests.support.delivery_experiment import CountingSettings, Stream


def test_workers_get_no_slices_while_the_disk_is_behind_and_go_on_once_it_has_caught_up():
    accounting = Accounting(
        Share(Stream(CountingSettings(), None), PartitionSettings()), TallyLayout([]), replay=False, begun=None
    )
    ledger, half = accounting.ledger, bytes(int(MOST_UNCOMMITTED_BYTES) // 2)
    counts = dict.fromkeys(("events_built", "events_kept", "bytes_offered", "bytes_kept", "bytes_wire", "digest"), 0)
    for number in range(5):
        ledger.ready("p", number)
    ledger.worker_joined("w", 1)
    for number in range(3):
        assert ledger.queued == 4 - number
        ledger.processed("w", number)
        result = Result(number=number, collisions=100, stage_s={}, tables=["tracks"], **counts)
        accounting.processed(Checked(result, np.zeros(0, np.int64), [half]))
    assert (ledger.deliver(), ledger.queued) == ([], 2)
    transaction = accounting.take_transaction()
    assert ledger.deliver() == []
    accounting.committed(transaction)
    assert [action.number for action in ledger.deliver()] == [3]
