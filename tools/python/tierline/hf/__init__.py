"""Tierline inside transformers. Needs the package's extra: pip install 'tierline[torch]'."""

try:
    from tierline.hf.cache import StoreCache
    from tierline.hf.calibration import calibrate
    from tierline.hf.loading import from_pretrained
except ModuleNotFoundError as error:
    error.add_note("Tierline's PyTorch host needs: pip install 'tierline[torch]'")
    raise

__all__ = ["StoreCache", "calibrate", "from_pretrained"]
