import pytest

from noisemill.common.error_log import ERROR_LOG, last_error, log_error, log_restart
from noisemill.common.errors import Interrupted, UserError
from noisemill.common.files import locate


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_the_last_error_is_read_back_whatever_it_holds(tmp_path, scheme):
    folder = locate(f"{scheme}{tmp_path}")
    log_restart(folder)
    assert last_error(folder) is None and not (folder / ERROR_LOG).exists()
    log_error(folder, Interrupted("Stopped."))
    log_restart(folder)
    assert last_error(folder)["is_resumable"] and last_error(folder)["has_restarted"]
    message = "Two faults:\n  one\n\n2027-01-02T09:30:00Z stopped\nin caf\udce9.wav"
    log_error(folder, UserError(message))
    entry = last_error(folder)
    assert entry["message"] == message.replace("\udce9", r"\udce9")
    assert not entry["is_resumable"] and not entry["has_restarted"]
    assert "Stopped." in (folder / ERROR_LOG).read_text()


@pytest.mark.parametrize(
    "text",
    [
        "Cannot reach sftp://ann:hunter2@host/data",
        "Cannot reach ftp://ann:p@hunter2@host/data",
        "403 for https://host/data?X-Amz-Date=1&sig=hunter2",
        "{'Authorization': 'Bearer hunter2'} host/data",
        "python serve.py --api-key hunter2 host/data",
        "aws_secret_access_key=hunter2 host/data",
        "The key from-the-hunter2-environment was refused by host/data",
    ],
)
def test_no_credential_is_logged(tmp_path, monkeypatch, text):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-the-hunter2-environment")
    (error := UserError(text)).__cause__ = OSError(text)
    log_error(tmp_path, error)
    logged = (tmp_path / ERROR_LOG).read_text()
    assert "hunter2" not in logged and logged.count("host/data") == 3


def test_the_files_of_a_message_are_logged_whole(tmp_path):
    message = "While scanning: /data/secret/token_1.wav, /data/a@b/why?.wav, s3://bucket/v1/a@b.tar"
    log_error(tmp_path, UserError(message))
    assert last_error(tmp_path)["message"] == message


def test_a_log_that_cannot_be_written_is_not_pointed_to(tmp_path):
    assert log_error(tmp_path / "gone", UserError("The first error")) == ""
