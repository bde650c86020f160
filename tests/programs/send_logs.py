"""Usage: send_logs.py elasticsearch|opentelemetry URL TOKEN. Sends logs as an application would."""

import logging
import sys

client, url, token = sys.argv[1:]

if client == "elasticsearch":
    from elasticsearch import Elasticsearch, helpers

    server = Elasticsearch(url, basic_auth=("anyone", token), http_compress=True)
    assert server.ping() and server.info()["version"]["number"] and server.cluster.health()["status"] == "green"
    assert server.indices.put_index_template(name="shop", index_patterns=["shop-*"])["acknowledged"]
    documents = [{"_index": "shop", "_id": n, "n": n, "message": "paid"} for n in range(1, 601)]
    for _ in range(2):
        assert helpers.bulk(server, documents) == (600, [])
    done, errors = helpers.bulk(
        server,
        [{"_op_type": "delete", "_index": "shop", "_id": 1}, {"_index": "shop", "message": "last"}],
        raise_on_error=False,
    )
    assert done == 1 and errors[0]["delete"]["status"] == 400, errors
else:
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    exporter = OTLPLogExporter(
        f"{url}/v1/logs", headers={"Authorization": f"Bearer {token}"}, compression=Compression.Gzip
    )
    provider = LoggerProvider(Resource.create({"service.name": "shop"}))
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    logger = logging.getLogger("checkout")
    logger.addHandler(LoggingHandler(logger_provider=provider))
    with TracerProvider().get_tracer("test").start_as_current_span("pay") as span:
        logger.error("card declined", extra={"order": 42})
        print(f"{span.get_span_context().trace_id:032x}")
    provider.shutdown()
