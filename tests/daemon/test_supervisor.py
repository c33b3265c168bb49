import contextlib
import os
import signal
import smtplib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import mail
from tests.support.daemon import descendants, is_alive, memory_mb, patched, send, wait_until
from tests.support.mailstack import free_port, is_listening


def flagged(hop):
    return [b"X-Spam-Flag: YES" in delivery.message for delivery in hop.deliveries]


def test_mail_is_scored_relayed_logged_and_counted(trained, serve, hop, filterd):
    daemon = serve()
    send(daemon.port(), mail.ham())
    send(daemon.port(), mail.spam())
    assert daemon.stop() == 0
    assert flagged(hop) == [False, True]
    assert [line["verdict"] for line in daemon.log("message")] == ["ham", "spam"]
    today = filterd.json("status")[0]["days"][-1]
    assert (today["scored"], today["spam"]) == (2, 1)
    assert daemon.info is None


def test_with_a_maildir_it_learns_before_the_first_message(serve, tmp_path):
    box = tmp_path / "Maildir"
    for folder, write in ("", mail.ham), (".Junk", mail.spam):
        (box / folder / "cur").mkdir(parents=True)
        for number in range(1000, 1040):
            (box / folder / "cur" / f"{number}:2,S").write_bytes(write(number))
    daemon = serve("--maildir", box, relay=False)
    send(daemon.port(), mail.spam())
    assert len(list(box.glob(".Junk/new/*"))) == 1
    for pid in daemon.pid, *daemon.workers:
        assert "sklearn" not in Path(f"/proc/{pid}/maps").read_text()


def test_workers_map_one_model_file_and_follow_the_next(trained, serve, hop, filterd):
    daemon = serve("--workers", 2)
    for pid in daemon.workers:
        assert f"{trained}/model/site" in Path(f"/proc/{pid}/maps").read_text()
        assert memory_mb(pid) < 100
    send(daemon.port(), mail.ham())
    filterd("learn", "--spam", "-", stdin=mail.spam(7))
    daemon.wait_for("refitted")
    send(daemon.port(), mail.ham())
    wait_until(lambda: len({line["model"] for line in daemon.log("message")}) == 2)


def test_a_process_that_dies_is_replaced(serve, hop):
    daemon = serve("--workers", 2)
    victims = {daemon.workers[0], daemon.keeper}
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    send(daemon.port(), mail.ham())
    wait_until(lambda: len({*daemon.workers, daemon.keeper} - {None, *victims}) == 3)
    assert {line["pid"] for line in daemon.log("worker_died", "keeper_died")} == victims
    assert len(hop.deliveries) == 1


def test_a_worker_that_hangs_is_replaced(serve, hop):
    daemon = serve(wrapper=patched("from filterd.daemon import pool; pool.HUNG_AFTER = 2.5"))
    (worker,) = daemon.workers
    os.kill(worker, signal.SIGSTOP)
    send(daemon.port(), mail.ham())
    assert daemon.log("worker_hung", pid=worker) and len(hop.deliveries) == 1


def test_nothing_outlives_a_killed_supervisor(trained, serve, filterd):
    slow = "from filterd.daemon import learning; import time; "
    slow += "learning.refit = lambda *_: time.sleep(120)"
    filterd("learn", "--no-sync", "--ham", stdin=mail.ham())
    daemon = serve("--workers", 2, "--metrics", "127.0.0.1:0", wrapper=patched(slow))
    refit = daemon.wait_for("refit_started")["pid"]
    below = descendants(daemon.pid)
    assert refit in below
    os.kill(daemon.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, below)))


def test_sigterm_finishes_the_message_in_flight(serve, hop):
    daemon, arrived, answer = serve(), threading.Event(), threading.Event()

    def slowly(step):
        if step.startswith("DOT"):
            arrived.set()
            answer.wait(60)

    hop.script = slowly
    with ThreadPoolExecutor() as pool, smtplib.SMTP("127.0.0.1", daemon.port(), "client") as client:
        sending = pool.submit(client.sendmail, "a@example.org", ["b@example.test"], mail.ham())
        assert arrived.wait(60)
        daemon.process.terminate()
        wait_until(lambda: not is_listening(daemon.port()))
        answer.set()
        assert sending.result() == {}
        client.close()
    assert daemon.process.wait(60) == 0 and len(hop.deliveries) == 1


def test_reloads_under_load_fail_no_client(serve, hop, tmp_path):
    config, done = tmp_path / "filterd.toml", threading.Event()
    config.write_text("")
    daemon = serve("--config", config)

    def load():
        sent = 0
        while not done.wait(0.005):
            send(daemon.port(), mail.ham())
            sent += 1
        return sent

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(load) for _ in range(3)]
        try:
            for workers in 2, 1, 3:
                config.write_text(f'workers = {workers}\nheader_prefix = "X-Try{workers}-"')
                assert len(daemon.reload()["workers"]) == workers
            wait_until(lambda: hop.deliveries and b"X-Try3-Score" in hop.deliveries[-1].message)
        finally:
            done.set()
    assert sum(sender.result() for sender in senders) == len(hop.deliveries)
    wait_until(lambda: len(daemon.pids) == 5)  # The supervisor, three workers and the keeper.


def test_a_reload_opens_and_closes_sockets(serve, tmp_path):
    config, path, port = tmp_path / "filterd.toml", tmp_path / "spamd", free_port()
    config.write_text(f'listen = ["spamd+unix://{path}"]')
    daemon = serve("--config", config, doors=())
    config.write_text(f'listen = ["smtp://127.0.0.1:{port}"]')
    daemon.reload()
    send(port, mail.ham())
    assert not path.exists()


def test_a_bad_reload_keeps_the_old_settings(serve, hop, tmp_path):
    config, spare = tmp_path / "filterd.toml", free_port()
    good = 'listen = ["smtp://127.0.0.1:0"]\n'
    config.write_text(good)
    daemon = serve("--config", config, doors=())
    workers, taken = daemon.workers, hop.url.removeprefix("smtp://")
    for text, named in [
        (good + "wrokers = 2", "'workers'"),
        (good + "workers = [", "filterd.toml"),
        (good + f'metrics = "{taken}"', "in use"),
        (
            f'listen = ["milter://127.0.0.1:{spare}"]\ntls_certificate = "no.pem"\ntls_key = "no"',
            "no.pem",
        ),
    ]:
        config.write_text(text)
        assert named in daemon.reload()["error"]
        assert named in daemon.info["reload_error"]
        send(daemon.port(), mail.ham())
    assert daemon.workers == workers and not is_listening(spare)
    config.write_text(good)
    assert daemon.reload()["event"] == "reloaded" and not daemon.info["reload_error"]


def test_a_damaged_ledger_and_model_stop_no_mail(trained, serve, tmp_path):
    for name in "ledger.db", "model/site":
        (trained / name).write_bytes(b"rubbish" * 1000)
    daemon = serve("--maildir", tmp_path / "Maildir", relay=False)
    assert "damaged" in daemon.wait_for("model_fault")["error"]
    send(daemon.port(), mail.spam())
    assert len(list(tmp_path.glob("Maildir/new/*"))) == 1


def test_an_unreachable_database_stops_no_scoring(trained, serve, hop):
    daemon = serve("-o", f"database=postgresql://127.0.0.1:{free_port()}/filterd")
    daemon.wait_for("learning_failed")
    send(daemon.port(), mail.spam())
    assert flagged(hop) == [True]


def test_mail_waits_only_so_long_for_a_locked_ledger(trained, serve, tmp_path):
    hurry = patched("from filterd.daemon import supervisor; supervisor._PATIENCE_TRAINED = 0.2")
    mail.write_folder(tmp_path / "Maildir/.Junk/cur", [mail.spam(1)])
    with contextlib.closing(sqlite3.connect(trained / "ledger.db")) as ledger:
        ledger.execute("BEGIN EXCLUSIVE")
        daemon = serve("--maildir", tmp_path / "Maildir", relay=False, wrapper=hurry)
        send(daemon.port(), mail.spam())
        assert daemon.wait_for("message")["verdict"] == "spam"


def test_a_unix_socket_is_open_to_all_and_survives_reloads_and_kills(serve, hop, tmp_path):
    path = tmp_path / "lmtp"
    daemon = serve(doors=[f"lmtp+unix://{path}"], umask=0o077)
    (old,) = daemon.workers
    daemon.reload()
    wait_until(lambda: not is_alive(old))
    assert path.stat().st_mode & 0o777 == 0o666
    daemon.kill()
    assert path.is_socket()
    daemon.start()
    with smtplib.LMTP(str(path), local_hostname="client") as client:
        client.sendmail("a@example.org", ["b@example.test"], mail.ham())
    daemon.stop()
    assert len(hop.deliveries) == 1 and not path.exists()


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--listen lmtp://127.0.0.1:0", os.EX_CONFIG, "nowhere to go"),
        ("--listen smtp://127.0.0.1:0 --check", os.EX_CONFIG, "nowhere to go"),
        ("--listen {hop} --relay {hop}", os.EX_CONFIG, "would loop"),
        ("--listen {hop} --maildir {tmp}/M", os.EX_UNAVAILABLE, "already in use; stop"),
        (
            "--listen spamd://127.0.0.1:0 -o tls_certificate=no.pem -o tls_key=no",
            os.EX_CONFIG,
            "no.pem",
        ),
    ],
)
def test_start_up_errors_name_the_cause(filterd, hop, tmp_path, options, status, words):
    done = filterd("serve", *options.format(hop=hop.url, tmp=tmp_path).split(), exits=status)
    assert words in done.err
