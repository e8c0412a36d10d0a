"""What Cobalt offers on Blue Gene and Cray machines alone, so that it can be refused by name."""

from collections.abc import Mapping

from cobaltlike.faults import Code, Fault
from cobaltlike.parsing.queries import Spec, keys_of
from cobaltlike.parsing.text import quoted

_BLUE_GENE = (
    # Partitions and blocks
    *("add_partition", "add_partitions", "del_partitions", "set_partitions", "generate_xml"),
    *("fail_partitions", "unfail_partitions", "reserve_partition", "release_partition"),
    *("add_blocks", "del_blocks", "get_blocks", "set_blocks", "fail_blocks", "unfail_blocks"),
    *("get_idle_blocks", "get_block_bgsched_status", "is_block_initialized", "set_cleaning"),
    # Booting them
    *("initiate_proxy_boot", "initiate_proxy_free", "get_boot_statuses_and_strings", "reap_boot"),
    *("get_boot_info", "halt_booting", "resume_booting", "booting_status"),
    # I/O blocks
    *("add_io_blocks", "del_io_blocks", "get_io_blocks", "initiate_io_boot", "initiate_io_free"),
    *("set_autoreboot", "unset_autoreboot", "get_io_autoreboot_status"),
    *("enable_io_autoreboot", "disable_io_autoreboot"),
    # The simulator's faults
    *("add_failed_components", "del_failed_components", "list_failed_components"),
)
_CRAY = ("get_nodes", "update_nodes", "update_node_state", "confirm_alps_reservation")

#: The kind of machine that each method is for.
METHODS: Mapping[str, str] = dict.fromkeys(_BLUE_GENE, "Blue Gene") | dict.fromkeys(_CRAY, "Cray")

#: qsub's options, each with what it sends when the user did not give it.
_JOB_OPTIONS = {"geometry": None, "ion_kernel": "default", "ion_kerneloptions": None}


def refuse_job_options(spec: Spec) -> None:
    for option, unset in _JOB_OPTIONS.items():
        if spec.get(option) and spec[option] != unset:
            raise _refusal(f"--{option}")


def refuse_partition_fields(specs: list[Spec]) -> None:
    for key in keys_of(specs):
        if key not in ("name", "parents", "children"):
            raise _refusal(f"a partition's {quoted(key)}", "; nodelist lists the nodes")


def _refusal(feature: str, advice: str = "") -> Fault:
    message = f"{feature} is not supported: it is for Blue Gene machines{advice}"
    return Fault(message, Code.UNSUPPORTED)
