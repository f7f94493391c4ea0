"""Reading the metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


def total(client, name, **labels):
    status, _, text = client.http("GET", "/metrics")
    assert status == 200
    samples = [each for family in text_string_to_metric_families(text.decode()) for each in family.samples]
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
