"""Images, volumes and video: their decoders and their schemas."""
