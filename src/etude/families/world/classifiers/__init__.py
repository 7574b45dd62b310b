"""Success classifiers. Each has weights of its own, and learns from true frames alone."""
