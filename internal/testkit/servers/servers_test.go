package servers

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trestle-run/trestle/internal/platform/redis"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefused(t *testing.T, url string) {
	t.Helper()
	resp, err := http.Get(url)
	must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusForbidden {
		t.Errorf("GET %s with no password = %s", url, resp.Status)
	}
}

func TestPostgresWantsAPassword(t *testing.T) {
	t.Parallel()
	url := Postgres(t)
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	_, err = pgx.Connect(t.Context(), strings.Replace(url, sharedPostgres(t).Password, "wrong", 1))
	if err == nil || !strings.Contains(err.Error(), "password authentication failed") {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestRedisWantsAPassword(t *testing.T) {
	t.Parallel()
	client, err := redis.Open("redis://"+For(t, StartRedis).Addr, "")
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Do(t.Context(), "PING"); err == nil || !strings.Contains(err.Error(), "NOAUTH") {
		t.Errorf("with no password: %v", err)
	}
}

func TestVaultWantsAToken(t *testing.T) {
	t.Parallel()
	wantRefused(t, For(t, StartVault).URL+"/v1/secret/config")
}

func TestS3WantsAKey(t *testing.T) {
	t.Parallel()
	wantRefused(t, For(t, StartS3).URL+"/"+Bucket+"/ready")
}

func TestMissingProgramNamesTheFix(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := StartVault(t.TempDir()); err == nil || !strings.Contains(err.Error(), "make tools") {
		t.Errorf("StartVault() = %v", err)
	}
}

func TestServerDiesWithItsStarter(t *testing.T) {
	if dir := os.Getenv("SERVERS_TEST_DIR"); dir != "" {
		server, err := StartRedis(dir)
		must(t, err)
		fmt.Println(server.Addr)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	t.Parallel()
	starter := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	starter.Env = append(os.Environ(), "SERVERS_TEST_DIR="+t.TempDir())
	stdin, err := starter.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stdout, err := starter.StdoutPipe()
	must(t, err)
	must(t, starter.Start())
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	conn, err := net.Dial("tcp", strings.TrimSpace(addr))
	must(t, err)
	defer conn.Close()

	must(t, starter.Process.Kill())
	_ = starter.Wait()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("Redis outlived the process that started it")
	}
}
