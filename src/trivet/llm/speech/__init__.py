"""Speech to text with Whisper, and text to speech with Piper's voices."""
