# -w: the compiler warns of the quotes around the C text in matmul.hat.
libmatmul.so: matmul.c matmul.hat
	$(CC) -O3 -w -shared -fPIC -o $@ matmul.c
