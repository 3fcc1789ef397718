"""The tuned kernels, each written once for any vector unit."""
