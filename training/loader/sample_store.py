from ...pipeline.dataset.sample_store import SampleStore

__all__ = ["SampleStore"]
