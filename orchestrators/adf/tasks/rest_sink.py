"""A REST service as the sink of a Copy: rows go to it in batches, each a JSON array."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import batched
from typing import Any

from headrace import stores
from headrace.adf.binding import Dataset
from headrace.adf.http import Endpoint, http_request, with_body
from headrace.adf.json_values import as_json
from headrace.adf.options import Options
from headrace.core.current_step import current_step
from headrace.core.effects import Effect, note_effect
from headrace.datasets import Files, Source
from headrace.transfer.bad_rows import BadRows
from headrace.transfer.job import Copied, Job


class RestSink:
    def __init__(self, dataset: Dataset, side: Options) -> None:
        side.choice("httpCompressionType", {"none": True}, True)
        self.endpoint = Endpoint(dataset.service)
        self.request = http_request(dataset, side, "POST")
        self.batch_size = side.count("writeBatchSize", 0) or 10_000
        self.pause = side.count("requestInterval", 10) / 1000

    def copy(self, source: Source, arguments: Mapping[str, Any]) -> Copied:
        """A repeat sends every batch again, each under the idempotency key that it had before."""
        from headrace.http.client import send
        from headrace.rows.records import to_records
        from headrace.rows.stream import RowStream
        from headrace.transfer.columns import reshaped

        started, request, count, size = time.perf_counter(), self.endpoint.addressed(self.request), 0, 0
        job = Job(source, Files(""), **arguments)
        stores.note_read(source)
        note_effect(Effect("send"))
        with (
            BadRows(job.bad_rows) as bad_rows,
            closing(RowStream.of(stores.reader(source), bad_rows)) as read,
        ):
            rows = reshaped(read, job)
            records = (as_json(record) for batch in rows for record in to_records(batch))
            for number, batch in enumerate(batched(records, self.batch_size, strict=False)):
                current_step().stop.sleep(self.pause * bool(number))
                headers = {"Idempotency-Key": f"{current_step().key}-{number}", **(request.headers or {})}
                send(sent := with_body(replace(request, headers=headers), list(batch)))
                count, size = count + len(batch), size + len(str(sent.body).encode())
            written = rows.written(count, size)
        copied = Copied(
            written.data_read, size, written.files_read, rows_read=written.rows_read, rows_copied=count
        )
        return replace(copied, rows_skipped=written.rows_skipped).taking(time.perf_counter() - started)
