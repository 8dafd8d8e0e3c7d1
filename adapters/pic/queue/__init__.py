"""The PIC queue: back ends, tasks, the executors that run them, and the adapter in front."""
