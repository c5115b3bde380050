# Builds the plugin against the header that Proa's `make install` put under PREFIX.

PREFIX ?= /usr/local
CFLAGS ?= -O2 -Wall -Wextra -Wpedantic

libtoy.so: device.c kernels.c toy.h
	$(CC) -std=c11 $(CFLAGS) -I$(PREFIX)/include -shared -fPIC -fvisibility=hidden \
	    device.c kernels.c -lm -o $@
