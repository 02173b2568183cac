"""SHA-256, proof of work, AES and ChaCha20: for measuring, and not for secrets."""
