"""A World's metrics, as Prometheus would read them."""

from prometheus_client.parser import text_string_to_metric_families

from cobaltlike.dashboard.metrics import Metrics


def samples(dashboard):
    families = text_string_to_metric_families(Metrics(dashboard).text().decode())
    return [sample for family in families for sample in family.samples]


def by_label(dashboard, name, label):
    """The values of one metric that are not 0."""
    found = (one for one in samples(dashboard) if one.name == f"cobaltlike_{name}" and one.value)
    return {one.labels[label]: one.value for one in found}
