"""SQL for the changes that migrations often make to stored JSON records."""


def renamed(table: str, old: str, new: str) -> str:
    """A statement that moves a field in every record that has it. Dots lead into nested records."""
    kind = f"json_type(record, '$.{old}')"
    # json_extract alone would turn true into 1.
    text = f"json_quote(json_extract(record, '$.{old}'))"
    value = f"json(CASE WHEN {kind} IN ('true', 'false') THEN {kind} ELSE {text} END)"
    moved = f"json_remove(json_set(record, '$.{new}', {value}), '$.{old}')"
    return f"UPDATE {table} SET record = {moved} WHERE {kind} IS NOT NULL"
