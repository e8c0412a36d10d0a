"""The rules. Each yields its violations, and knows nothing of the product but the evidence."""

from chaos.rules import leaks, nodes, outcomes, quotas, requests

RULES = (*outcomes.RULES, *nodes.RULES, *leaks.RULES, *requests.RULES, *quotas.RULES)


def check(evidence):
    """The findings of each rule that has some."""
    return {rule.__name__: findings for rule in RULES if (findings := list(rule(evidence)))}
