"""The far side of the ZeroMQ link: lasers and PIC queues. Nothing here loads torch."""
