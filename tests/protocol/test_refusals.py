"""A document that its XSD does not allow is refused in plain words, with the line."""

import pytest

from ads.model.errors import StartError
from ads.server.settings import load_config
from tests.support.wire import entry

REQUESTS = {
    '<put><entry value="v"/></put>': "Element 'entry': it needs the attribute 'key'.",
    '<put><entry key="a" valeu="v"/></put>': "Element 'entry': it takes no attribute 'valeu', but it takes 'value'.",
    '<put><entri key="a"/></put>': "Element 'put': it takes no element 'entri', but it takes 'entry'.",
    '<put>text<entry key="a" value="v"/></put>': "Element 'put': it takes no text here.",
    '<put><entry key="a"><b/></entry></put>': "Element 'entry': it takes no elements.",
    '<get><entry key="a" version="-1"/></get>': "Element 'entry', attribute 'version': it takes a positive integer.",
    '<get><entry-range reverse="yes" key=""/></get>': (
        "Element 'entry-range', attribute 'reverse': it takes true or false."
    ),
    '<put><entry key="a" value="v" ttl="soon"/></put>': (
        "Element 'entry', attribute 'ttl': it takes a positive number of seconds, up to a hundred years, or none."
    ),
}
CONFIGS = {
    '<database-instance id="m"/>': "Element 'database-instance': it needs the attribute 'plugin'.",
    '<datspace name="S"/>': "Element 'ADS-config': it takes no element 'datspace', but it takes 'dataspace'.",
    '<dataspace name="S" data-type="keyvalue"/>': (
        "Element 'dataspace', attribute 'data-type': it takes key-value, column or document."
    ),
}


@pytest.mark.parametrize("before", [0, 3000], ids=["alone", "late in a large request"])
async def test_a_request_is_told_its_mistake_and_writes_nothing(embed, before):
    ads = await embed()
    (await ads.create()).ok()
    sound = "<put>" + "".join(entry(f"k{number}", "v" * 100) for number in range(before)) + "</put>"
    for operation, cause in REQUESTS.items():
        reply = await ads.request(sound, "\n", operation)
        assert (reply.error, reply.root.text) == ("InvalidRequest", f"line 2: {cause}")
    assert await ads.contents() == {}


@pytest.mark.parametrize("content, cause", CONFIGS.items())
def test_a_config_file_is_told_its_mistake(tmp_path, content, cause):
    (path := tmp_path / "ads.xml").write_text(f"<ADS-config>\n{content}</ADS-config>")
    with pytest.raises(StartError) as raised:
        load_config(path)
    assert str(raised.value) == f"{path}: line 2: {cause}"
