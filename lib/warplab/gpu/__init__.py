"""The virtual GPU: runs PTX a warp at a time and reports what happened as a stream of events."""
