"""The kernel modules that go into the ramdisk, with whatever they depend on.

Fibre Channel and iSCSI are left out on purpose: the agent erases every disk that it can see.
"""

_STORAGE = """
    ahci ata_piix ata_generic sd_mod nvme vmd megaraid_sas mpt3sas mpi3mr mptsas smartpqi hpsa
    aacraid arcmsr isci mvsas pm80xx 3w_9xxx 3w_sas sdhci_pci mmc_block usb_storage uas
"""
_NETWORK = """
    e1000 e1000e igb igbvf igc ixgbe ixgbevf i40e iavf ice tg3 bnx2 bnx2x bnxt_en mlx4_en mlx5_core
    qede qlcnic be2net sfc cxgb4 enic nfp atlantic amd_xgbe r8169 realtek broadcom marvell
"""
_VIRTUAL = "virtio_pci virtio_blk virtio_scsi virtio_net vmxnet3 vmw_pvscsi"
_USB = "xhci_pci ehci_pci usbhid hid_generic"
_FILE_SYSTEMS = "ext4 xfs btrfs crc32c_generic crc32c_intel xxhash_generic blake2b_generic"

MODULES = " ".join((_STORAGE, _NETWORK, _VIRTUAL, _USB, _FILE_SYSTEMS)).split()
