package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/server"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/server/dashboard"
	"github.com/motley-scheduler/motley/internal/units"
)

type serveFlags struct {
	liveFlags
	site                                                        Site
	config, listen, url, workerURL, certificate, key, logFormat string
	plainHTTP                                                   bool
	keep                                                        time.Duration
	maxJobs                                                     int
}

// ServeCommand runs the service, with its jobs at a site.
func ServeCommand(site Site) *cobra.Command {
	f := serveFlags{site: site}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the scheduler as a service",
		Long: "Takes jobs from motley submit, and runs them as this user. Jobs carry on when the server stops, and the\n" +
			"next one adopts them. Commands on this machine find it through its state folder.",
		Example: "  motley serve\n  motley serve --config /etc/motley/motley.yaml",
		Args:    arguments(0, 0),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	f.register(flags, stateFolder())
	site.Register(flags)
	flags.StringVar(&f.config, "config", "", "a YAML file of these settings, such as max_jobs: 500; flags override it")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:7431", "the address to answer at; port 0 takes any that is free")
	flags.StringVar(&f.certificate, "tls-cert", "", "a PEM certificate, to answer with TLS")
	flags.StringVar(&f.key, "tls-key", "", "its PEM key")
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "allow an address other than loopback without TLS, which shows tokens to the network")
	flags.StringVar(&f.url, "url", "", "the address that users know the server by, if it is behind a proxy")
	flags.StringVar(&f.workerURL, "worker-url", "", "have workers report to the server at this address, and not through files")
	flags.DurationVar(&f.keep, "keep", 30*24*time.Hour, "how long to keep an ended job and its logs; checkpoints are never removed")
	flags.IntVar(&f.maxJobs, "max-jobs", 20_000, "the most jobs that may be unfinished")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	return cmd
}

func (f *serveFlags) run(cmd *cobra.Command, _ []string) (err error) {
	if err := cmp.Or(f.check(cmd), f.readConfig(cmd)); err != nil {
		return err
	} else if (f.certificate == "") != (f.key == "") {
		return errors.New("--tls-cert and --tls-key go together; give both")
	}
	config := server.Config{
		Policy: f.policy, LocalToken: server.NewSecret(), LocalUser: userName(), WorkerURL: f.workerURL,
		Keep: f.keep, MostJobs: f.maxJobs, MostGraphs: units.GiB,
	}
	config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	if f.logFormat == "json" {
		config.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
	}
	var state string
	if config.Control, state, err = f.configure(cmd); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed log must not end the server
	return f.site.Host(ctx, cmd, state, config, func(ctx context.Context, config server.Config) error { return f.serve(ctx, cmd, config) })
}

func (f *serveFlags) serve(ctx context.Context, cmd *cobra.Command, config server.Config) error {
	endpoint := api.Endpoint{Version: 1, Token: config.LocalToken}
	if _, onSlurm := config.Control.Backend.(backend.Lender); onSlurm {
		endpoint.Host = hostName()
	}
	listener, err := f.bind(cmd, &endpoint, &config)
	if err != nil {
		return err
	}
	defer listener.Close()
	withdraw, err := announce(f.state, endpoint)
	if err != nil {
		return err
	}
	defer withdraw()
	config.Pages = dashboard.Handler()
	s, err := server.New(config)
	if err != nil {
		return err
	}
	config.Log.Info("serving", "url", endpoint.URL, "state", f.state, "cluster", config.Control.Backend.Inventory().Cluster.String(), "policy", f.policy)
	defer config.Log.Info("stopped; running jobs carry on, and the next server adopts them")
	return s.Serve(ctx, listener)
}

// check looks at each setting by itself.
func (f *serveFlags) check(cmd *cobra.Command) error {
	_, err := f.newPolicy(cmd)
	return cmp.Or(err,
		checkURL("--url", f.url), checkURL("--worker-url", f.workerURL), oneOf("log-format", f.logFormat, "text", "json"),
		inRange(cmd, "keep", f.keep, time.Second, longestDuration),
		inRange(cmd, "max-jobs", f.maxJobs, 1, 1_000_000),
		f.site.Check(cmd))
}

func checkURL(name, text string) error {
	if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("%s is %q; write an address such as https://gpu.example.org:7431", name, text)
	}
	return nil
}

// bind listens, and fills in how clients get there.
func (f *serveFlags) bind(cmd *cobra.Command, endpoint *api.Endpoint, config *server.Config) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", f.listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w; write an address such as 127.0.0.1:7431", err)
	}
	if address.IP.IsLoopback() {
		config.Hosts = []string{}
		for _, known := range []string{f.url, f.workerURL} {
			if u, _ := url.Parse(known); known != "" { // it has been checked
				config.Hosts = append(config.Hosts, strings.ToLower(u.Hostname()))
			}
		}
	} else if f.certificate == "" && !f.plainHTTP {
		return nil, fmt.Errorf("--listen %s would carry tokens over the network in the clear; give --tls-cert and --tls-key, or --plain-http", f.listen)
	}
	var certificate tls.Certificate
	if f.certificate != "" {
		if certificate, err = tls.LoadX509KeyPair(f.certificate, f.key); err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w; give a matching pair of PEM files", err)
		}
	}
	listener, err := net.ListenTCP("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) && !cmd.Flags().Changed("listen") {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: address.IP})
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	here := *listener.Addr().(*net.TCPAddr)
	if here.IP.IsUnspecified() {
		here.IP = net.IPv4(127, 0, 0, 1)
	}
	endpoint.URL = "http://" + here.String()
	if f.certificate == "" {
		return listener, nil
	}
	endpoint.URL, endpoint.Certificate = "https://"+here.String(), certificate.Certificate[0]
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}), nil
}

// announce writes the file through which clients on this machine find the server.
func announce(state string, endpoint api.Endpoint) (withdraw func(), err error) {
	path := filepath.Join(state, api.EndpointFile)
	text, _ := json.Marshal(endpoint) // plain fields cannot fail
	_ = os.Remove(path)               // one that a killed server left; this also makes room on a full disk
	if err = os.WriteFile(path+".new", text, 0o600); err == nil {
		err = os.Rename(path+".new", path)
	}
	return func() { _ = os.Remove(path) }, err
}

func userName() string {
	if me, err := user.Current(); err == nil && me.Username != "" {
		return me.Username
	}
	return "admin"
}
