package supervisor

import (
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
)

// RandomPort chooses a rendezvous port. It is below the range that the kernel hands to outgoing connections,
// because seconds pass before worker 0 listens, and one of those could take the port meanwhile.
func RandomPort() int { return 20000 + rand.IntN(9000) }

// FreePort returns a RandomPort that is free on an address of this machine, and is not among those taken.
func FreePort(address string, taken ...int) (int, error) {
	for range 100 {
		port := RandomPort()
		if slices.Contains(taken, port) {
			continue
		}
		if listener, err := net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(port))); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("no port from 20000 to 28999 is free")
}
