"""SQL for the changes that migrations often make to stored JSON records."""


def renamed(table: str, old: str, new: str) -> str:
    """A statement that moves a field in every record that has it. Dots lead into nested records."""
    kind = f"json_type(record, '$.{old}')"
    # json_extract alone would turn true into 1.
    text = f"json_quote(json_extract(record, '$.{old}'))"
    value = f"json(CASE WHEN {kind} IN ('true', 'false') THEN {kind} ELSE {text} END)"
    moved = f"json_remove(json_set(record, '$.{new}', {value}), '$.{old}')"
    return f"UPDATE {table} SET record = {moved} WHERE {kind} IS NOT NULL"


def split(table: str, fixed_table: str, fixed: str, changing: str) -> str:
    """Statements that move the `fixed` fields to a new table. Blanks part the fields' names."""

    def without(fields: str) -> str:
        paths = ", ".join(f"'$.{field}'" for field in fields.split())
        return f"json_remove(record, {paths})"

    return f"""
        CREATE TABLE {fixed_table} (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
        INSERT INTO {fixed_table} SELECT key, {without(changing)} FROM {table};
        UPDATE {table} SET record = {without(fixed)}
    """
