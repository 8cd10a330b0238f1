"""Building each bucket once in a job: the link between ranks, their heartbeats, and the exchange of batches."""
