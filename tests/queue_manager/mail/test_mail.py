import email
import email.policy
import json
import socket
import subprocess
import sys
from ipaddress import ip_address

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st
from support.accounts import amend, configure
from support.certificates import write_certificate

from cobaltlike.config.mail import MailSettings
from cobaltlike.config.reader import SettingsError, parse
from cobaltlike.parsing import fields
from cobaltlike.queue_manager.mail import outbox as mail
from cobaltlike.queue_manager.mail import smtp


class Post:
    def __init__(self, folder, port):
        self.inbox, self.port = folder / "inbox", port

    def mails(self):
        found = []
        for envelope in map(json.loads, self.inbox.read_text().splitlines()):
            found.append(email.message_from_string(envelope["text"], policy=email.policy.default))
            found[-1].envelope = envelope["from"], envelope["to"]
        return found

    def summary(self):
        return [(str(one["To"]), one["Subject"].split()[3]) for one in self.mails()]


@pytest.fixture(scope="module")
def server(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("mail")
    command = [sys.executable, pytestconfig.rootpath / "tests/support/mail_server.py", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield Post(folder, int(process.stdout.readline()))
        finally:
            process.terminate()


@pytest.fixture
def post(server, world):
    server.inbox.write_text("")
    configure(world, "mail", server="127.0.0.1", port=server.port, sender="batch@example.org")
    return server


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield ours.getsockname()[1]


def run(world, *notify, **fields):
    amend(world, "jobs", jobid := world.submit(**fields), notify=notify)
    world.reach(jobid, "done")
    world.wait(0)


def outbox(world):
    return world.lives["queue-manager"].component._mail._outbox


def test_with_no_server_nothing_is_kept_or_sent(world, monkeypatch):
    connections = []
    monkeypatch.setattr(socket, "create_connection", lambda *to: connections.append(to))
    run(world, "alice@example.org")
    assert (connections, len(outbox(world))) == ([], 0)


@pytest.mark.limit("Mails that wait to be sent", "queue_manager.mail.outbox.MAX_WAITING")
def test_the_outbox_is_bounded_and_gives_up_after_a_day(world, closed_port, monkeypatch, errors):
    monkeypatch.setattr(mail, "MAX_WAITING", 3)
    configure(world, "mail", server="127.0.0.1", port=closed_port)
    run(world, "a", "b", "c")
    assert [letter.to for letter in outbox(world).values()] == ["a", "b", "c"]
    assert "further ones are dropped" in errors.pop()
    world.clock.advance(mail.GIVE_UP_S)
    world.wait(0)
    assert not outbox(world)


@given(st.text("a.+=%'-", max_size=5), st.none() | st.text("a.-", max_size=4))
def test_any_address_that_is_accepted_makes_a_message(local, domain):
    address = f"a{local}" if domain is None else f"a{local}@a{domain}"
    letter = smtp.QueuedMail("id", 0, fields.mailbox(address), "subject", "body")
    assert f"\nTo: {address}\n" in smtp.composed(letter, address).as_string()


@pytest.mark.real
def test_a_job_tells_of_its_start_and_its_end(world, post):
    run(world, "alice@example.org", status=3, nodes=2)
    start, end = post.mails()
    assert start.envelope == end.envelope == ("batch@example.org", "alice@example.org")
    assert start["Subject"] == "Cobalt: Job 1000/alice starting - default"
    assert end["Subject"] == "Cobalt: Job 1000/alice finished - default (failed)"
    assert "Nodes:      n[1-2]\n" in start.get_content()
    assert "Exit code:  3\nRunTime:    00:00:50\n" in end.get_content()
    assert not outbox(world)


@pytest.mark.real
def test_a_queues_admins_hear_of_each_job_that_had_nodes_once(world, post):
    amend(world, "queues", "default", adminemail=("ann",))
    world.called_by("alice").del_jobs([{"jobid": world.submit(user_hold=True)}])
    run(world)
    run(world, "ann")
    assert post.summary() == [("ann", "starting"), ("ann", "finished")] * 2


@pytest.mark.real
def test_a_users_text_stays_text(world, post):
    text = "\r\n.\r\nRCPT TO:<bob>\r\nBcc: bob\r\n\r\nOutcome: forged é"
    jobid = world.submit(project="=?utf-8?q?=0ABcc:_bob?=")
    amend(world, "jobs", jobid, notify=("alice",), args=("5", "0", text + "x" * 5000))
    world.reach(jobid, "done")
    world.wait(0)
    for one in (mails := post.mails()):
        assert "bob" not in str(one.items())
        assert r"\r\nOutcome: forged é" in one.get_content()
        assert len(one.get_content()) < 2000
    assert len(mails) == 2


@pytest.mark.real
def test_mail_outlasts_a_server_that_is_down_and_a_restart(world, post, closed_port):
    configure(world, "mail", port=closed_port)
    run(world, "alice")
    assert post.summary() == []
    configure(world, "mail", port=post.port)
    assert post.summary() == [("alice", "starting"), ("alice", "finished")]


@pytest.mark.real
def test_a_refused_address_holds_up_no_other(world, post):
    run(world, "unknown", "busy", "alice")
    world.wait(10)
    assert post.summary() == [("alice", "starting"), ("alice", "finished")]
    post.inbox.with_name("free").touch()
    world.wait(200)
    assert sorted(post.summary()[2:]) == [("busy", "finished"), ("busy", "starting")]
    assert not outbox(world)


@pytest.mark.real
@pytest.mark.limit(
    "Mails about one user's jobs in an hour", "queue_manager.mail.outbox.MAX_PER_HOUR"
)
def test_each_user_has_an_hourly_limit(world, post, monkeypatch):
    monkeypatch.setattr(mail, "MAX_PER_HOUR", 3)
    run(world, "a", "b")
    run(world, "c", by="bob")
    assert [to for to, _ in post.summary()] == list("abacc")
    assert ["limit" in one.get_content() for one in post.mails()] == [0, 0, 1, 0, 0]
    world.wait(3600)
    run(world, "d")
    assert [to for to, _ in post.summary()] == list("abaccdd")


def test_a_user_is_told_when_no_mail_will_come(world, closed_port):
    def told(**fields):
        return world.queue_manager.add_jobs([world.spec(warning="*", **fields)])[0]["warning"]

    assert told() is None
    assert told(notify="alice") == "no mail will be sent: the admins have not set mail.server"
    configure(world, "mail", server="127.0.0.1", port=closed_port)
    assert told(notify="alice") is None


@pytest.fixture
def certificate(post):
    yield write_certificate(
        post.inbox.with_name("server.pem"), x509.IPAddress(ip_address("127.0.0.1"))
    )
    post.inbox.with_name("server.pem").unlink()


def log_in(world, folder, password="s3cret", **changes):
    (folder / "password").write_text(f"{password}\n")
    named = parse("password", folder / "site.yaml")
    configure(world, "mail", **{"user": "batch", "password_file": named} | changes)


@pytest.mark.real
def test_mail_waits_until_the_login_and_the_certificate_are_right(
    world, post, certificate, tmp_path
):
    run(world, "alice")
    stranger = write_certificate(tmp_path / "other.pem", x509.DNSName("localhost"))
    log_in(world, tmp_path)
    log_in(world, tmp_path, ca_file=stranger)
    log_in(world, tmp_path, ca_file=certificate, server="localhost")
    log_in(world, tmp_path, "wrong", server="127.0.0.1")
    assert (post.summary(), len(outbox(world))) == ([], 2)
    log_in(world, tmp_path)
    assert post.summary() == [("alice", "starting"), ("alice", "finished")]


@pytest.mark.real
@pytest.mark.parametrize("has_login", [True, False])
def test_nothing_goes_to_a_server_without_starttls(world, post, tmp_path, has_login):
    log_in(world, tmp_path) if has_login else configure(world, "mail", starttls=True)
    run(world, "alice")
    assert (post.summary(), len(outbox(world))) == ([], 2)


@pytest.mark.real
def test_a_head_node_with_a_short_name_loses_no_mail(world, post, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    monkeypatch.setattr(socket, "getfqdn", lambda: "head")
    configure(world, "mail", sender="batch")
    run(world, "alice")
    assert (post.summary(), len(outbox(world))) == ([], 2)
    monkeypatch.setattr(socket, "getfqdn", lambda: "head.example.org")
    world.wait(1000)
    assert [one.envelope[0] for one in post.mails()] == ["batch@head.example.org"] * 2


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("user: batch", "user and password_file go together"),
        ("{user: batch, password_file: p, starttls: false}", "need starttls"),
        ("{user: batch, password_file: hunter2}", "password_file: cannot read the file that this"),
        ("{user: batch, password_file: site.yaml}", "the password must be ASCII"),
        ("ca_file: site.yaml", "mail.ca_file: .* holds no certificate"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, text, complaint):
    (file := tmp_path / "site.yaml").write_text("é\n")
    with pytest.raises(SettingsError, match=complaint) as refusal:
        smtp.MailServer(parse(text, file).read(MailSettings))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("to", "subject"), [("a\nb", "news"), ("ann", "a\nb")])
def test_a_mail_that_cannot_be_written_is_refused_for_good(to, subject):
    with pytest.raises(smtp.Refusal) as caught:
        smtp.composed(smtp.QueuedMail("1", 0, to, subject, ""), "batch@example.org")
    assert caught.value.is_final
