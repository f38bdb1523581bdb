from tests.worker.conftest import each_rig, rig

__all__ = ["each_rig", "rig"]
