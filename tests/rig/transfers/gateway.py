"""Spells the calls of a run of transfers in XML, and reads their replies."""

from itertools import groupby
from operator import attrgetter

from tests.rig.dataspaces import BALANCE, DATASPACES
from tests.rig.gateway import Gateway, operation_for, result_of
from tests.rig.history import Result
from tests.support.wire import tag

BELOW_ANY_BALANCE = -(10**12)


class TransferGateway(Gateway):
    def body_of(self, call):
        if call.is_sum:
            # The condition leads through the index, whose entries are read apart from the items.
            dataspace, where = DATASPACES[call.space], tag("where", tag("ge", str(BELOW_ANY_BALANCE), field=BALANCE))
            query = tag("query", where, tag("sum", field=BALANCE), table=dataspace.table)
            return tag("ADS-request", query, dataspace=dataspace.name)
        if call.prefix is not None:
            return super().body_of(call)
        if not call.atomic:
            return _part(call.space, call.steps, actor=call.number)
        parts = (_part(bank, steps) for bank, steps in groupby(call.steps, attrgetter("bank")))
        return tag("ADS-transaction", *parts, actor=call.number)

    def note_reply(self, call, root):
        if call.is_sum:
            total = root.findtext(".//sum")
            call.results = [Result(value=total) if total else Result(root[0].get("error", "DoesNotExist"))]
        elif call.prefix is not None:
            super().note_reply(call, root)
            for step in call.steps:
                step.bank = call.space
        else:
            operations = root.xpath("*/*") if call.atomic else root
            pairs = zip(call.steps, operations, strict=False)
            call.results = [result_of(step.bank, each if each.get("error") else each[0]) for step, each in pairs]


def _part(bank, steps, **values):
    dataspace = DATASPACES[bank]
    return tag("ADS-request", *(operation_for(dataspace, step) for step in steps), dataspace=dataspace.name, **values)
