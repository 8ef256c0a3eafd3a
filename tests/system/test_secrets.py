import shlex
from pathlib import Path

import pytest

from gpuprof.capture.program import users_own
from gpuprof.system.secrets import mask_command, mask_source


@pytest.mark.parametrize("secret", ["swordfish", "Zx81Qw7LmN3p", "a/b+c=="])
@pytest.mark.parametrize(
    "arguments",
    [
        "{}",
        "--anything {}",
        "--anything={}",
        "-p{}",
        "-H 'Authorization: Token {}'",
        "--api-keys first {}",
        """--config '{{"api_keys":["x","{}"]}}'""",
        "postgres://bob:p/{}@db",
        "-u bob:{}",
        "+logger.id={}",
        "-c 'login(\"{}\")'",
        "-m {}",
    ],
)
def test_no_part_of_a_secret_is_kept(arguments, secret):
    masked = " ".join(mask_command(["train", *shlex.split(arguments.format(secret))]))
    assert secret[1:] not in masked
    assert secret[:4] not in masked


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("t --model gpt2 --lr=0.1 opt.name=adam", "t --model *** --lr=0.1 opt.name=***"),
        ("t --api-keys 1 2 --epochs 3", "t --api-keys *** *** --epochs 3"),
        ("t db.password=5678 --pin=1234", "t db.password=*** --pin=***"),
        ("t --token . --secret=true", "t --token *** --secret=***"),
        ("t -epochs 3 -password 1234 --l2norm 1", "t -epochs 3 -password *** --l2norm 1"),
        (
            "t --token-value 1 --db-pass2 2 --key --Hunter2",
            "t --token-value *** --db-pass2 *** --key ***",
        ),
        ("python t.py -m horse", "python *** -m ***"),
        ("t log.api_key 1234", "t *** ***"),
    ],
)
def test_what_is_masked(command, masked):
    assert mask_command(shlex.split(command)) == shlex.split(masked)


def test_what_is_plainly_harmless_stays():
    Path("train.py").touch()
    command = shlex.split(
        "/no/python3 -u -m torch.distributed.run --nproc-per-node=2 train.py --max-tokens 512 "
        "--fp16 --adam_beta1 0.9 --lr=1e-3 --gpus 0,1 --amp True --data=. +model.hiddenSize=64 "
        "--use-auth --sort-key 2 -- sh"
    )
    assert mask_command(command) == command


def test_a_shells_command_names_the_files_by_its_script_alone():
    assert users_own(["sh", "-c", "TOKEN=hunter2 python src/train.py"]).name == "train"


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ('login(token="swordfish")', 'login(token="***")'),
        ("upload(model, 'hf_Zx81Qw7LmN3p')", "upload(model, '***')"),
        ("post('''it's sk-Zx81Qw7''', x)", "post('''it's ***''', x)"),
        ("sk-ABCD1234efgh5678", "***"),
        ('connect("postgres://bob:swordfish@db")', 'connect("***")'),
        ("push(x)  # use Zx81Qw7LmN3p here", "push(x)  # use *** here"),
        ('get(url, headers={"Authorization": "Token abc', 'get(url, headers={"***": "***'),
        ('torch.save(tokenizer(b["labels"]).to("cuda:0"), "out/last.pt")  # a copy', None),
    ],
)
def test_a_quoted_line_of_source(line, masked):
    assert mask_source(line) == (masked or line)
