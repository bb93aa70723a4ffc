"""Genotypes from an allele matrix or /calls, with the call sets that name its columns and the variants of its rows."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.readers.brapi.germplasm import DB_ID, NAME, Germplasm, name_within
from kinfold.core.readers.brapi.replies import Object, Replies, as_text, child, count, is_reply, listed, text
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.brapi_calls import PagesOfCalls, is_bare_number
from kinfold.core.readers.genotypes.calls import (
    AS_GIVEN,
    LATER_LETTER,
    Calls,
    Setting,
    described,
    excluding_several_alts,
    in_blocks,
)
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.genotypes.letters import read_letters
from kinfold.core.readers.genotypes.maps import mapped, read_map
from kinfold.core.readers.genotypes.vcf import gt_call, numbered_blocks
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import Sheet

_ID_FIELDS = (NAME, DB_ID, "sampleName", "callSetName", "callSetDbId")
_NUMBERED = re.compile(r"[0-9]+(/[0-9]+)+")


def read_brapi(sources: Sequence[Source], setting: Setting) -> Calls:
    options = setting.options
    replies = Replies([source for source in sources if is_reply(source)])
    maps = [source for source in sources if source not in replies.sources]
    if len(maps) > 1:
        raise InputError("too_many_files", "Beside BrAPI replies, an upload of genotypes has at most one map.")
    if options.vcf_field != "GT":
        raise InputError("unsupported_format", "Only GT is read from BrAPI replies. Leave `vcf_field` out.")
    gathered, others = _gather(replies, setting)
    ids, id_field, notices = _ids(gathered, others, options)
    calls = _decoded(gathered, ids, _markers(gathered, others["variants"]), setting)
    notices = [*replies.shortfalls(), *gathered.shortfalls(), *notices]
    calls = replace(calls, reading=replace(calls.reading, id_column=id_field, notices=notices))
    return mapped(calls, read_map(Sheet.of(maps[0], options), options), maps[0]) if maps else calls


def _gather(replies: Replies, setting: Setting) -> tuple[PagesOfCalls, dict[str, list[Object]]]:
    """The calls, and the objects of every other kind. Only one page of calls is held at a time."""
    gathered = PagesOfCalls(options=setting.options)
    others: dict[str, list[Object]] = defaultdict(list)
    position = {source: i for i, source in enumerate(replies.sources)}
    for page in replies.pages():
        setting.progress(position[page.source] / len(position), "reading")
        if page.kind == "allelematrix":
            gathered.add_matrix(page)
        elif page.kind == "calls":
            gathered.add_calls(page)
        else:
            others[page.kind] += page.objects
    if not gathered.markers or not gathered.samples:
        raise replies.lacking("Genotypes", "/allelematrix or /calls that hold calls")
    gathered.check_complete()
    return gathered, others


def _ids(
    gathered: PagesOfCalls, others: Mapping[str, list[Object]], options: Options
) -> tuple[list[str], str, list[Notice]]:
    """The ids, and their field. By default the germplasm's name, which the phenotypes have, or else the call set's."""
    if options.id_column not in (None, *_ID_FIELDS):
        raise unknown_name("column", options.id_column or "", _ID_FIELDS)
    known = _call_sets(gathered, others, options)
    wanted = [options.id_column] if options.id_column else [NAME, "callSetName"]
    # Gigwa's callSetName is only a number.
    nameless = [each["callSetDbId"] for each in known if not text(each, *wanted)]
    if not options.id_column:
        nameless += [each["callSetDbId"] for each in known if not each[NAME] and _is_numbered_by_gigwa(each)]
    if nameless:
        raise InputError(
            "missing_id",
            f"No reply gives the {wanted[0]} of {len(set(nameless))} call sets, such as {quoted(nameless)}. Add the "
            f"replies of /callsets, /samples and /germplasm, or set `id_column` to one of {', '.join(_ID_FIELDS)}.",
        )
    ids = [text(each, *wanted) for each in known]
    unlinked = [name for name, each in zip(ids, known, strict=True) if not each[wanted[0]]]
    if len(unlinked) in (0, len(ids)):
        return ids, wanted[-1] if unlinked else wanted[0], []
    message = f"{len(unlinked)} call sets lead to no germplasm's name, and keep their own: {quoted(unlinked)}."
    return ids, NAME, [Notice("call_sets_unlinked", message)]


def _is_numbered_by_gigwa(call_set: Object) -> bool:
    return bool(name_within(call_set["callSetDbId"])) and text(call_set, "callSetName").isdigit()


def _call_sets(gathered: PagesOfCalls, others: Mapping[str, list[Object]], options: Options) -> list[Object]:
    """Each of `_ID_FIELDS`, or nothing. The spec leads to the germplasm through the sample, and Breedbase directly."""
    call_sets: dict[str, Object] = defaultdict(dict)
    for each in others["callsets"]:
        call_sets[text(each, "callSetDbId")] |= {key: value for key, value in each.items() if value}
    samples = {text(each, "sampleDbId"): each for each in others["samples"]}
    germplasm = Germplasm.of([*others["samples"], *others["germplasm"]], options.id_column and NAME)
    known = []
    for db_id in gathered.samples:
        call_set = call_sets[db_id]
        sample = samples.get(text(call_set, "sampleDbId"), {})
        links = [child(call_set, "additionalInfo"), call_set, sample]
        link = next((each for each in links if text(each, DB_ID, NAME)), {})
        known.append(
            {
                NAME: germplasm.find(link),
                DB_ID: text(link, DB_ID),
                "sampleName": text(sample, "sampleName"),
                "callSetName": text(call_set, "callSetName") or gathered.call_set_names.get(db_id, ""),
                "callSetDbId": db_id,
            }
        )
    return known


def _markers(gathered: PagesOfCalls, variants: Sequence[Object]) -> pl.DataFrame:
    by_id = {text(each, "variantDbId"): each for each in variants}
    rows = [by_id.get(db_id, {}) for db_id in gathered.markers]
    names = [
        text(row, "variantNames").strip(".") or gathered.variant_names.get(db_id) or name_within(db_id) or db_id
        for db_id, row in zip(gathered.markers, rows, strict=True)
    ]
    alternates = [listed(row, "alternateBases") or listed(row, "alternate_bases") for row in rows]

    def column(cells: Sequence[str]) -> pl.Series:
        return pl.Series([None if cell in ("", ".") else cell for cell in cells], dtype=pl.String)

    return described(
        names,
        chromosome=column([text(row, "referenceName", "referenceDbId") for row in rows]),
        position=pl.Series([_position(row) for row in rows], dtype=pl.Float64),
        effect_allele=column([",".join(map(as_text, each)) for each in alternates]),
        other_allele=column([text(row, "referenceBases") for row in rows]),
    )


def _position(variant: Object) -> int | None:
    """The spec counts from 0 and ends past the last base. A server that ends on the last base counts from 1."""
    if not text(variant, "start").isdigit():
        return None
    start = count(variant, "start")
    length = len(text(variant, "referenceBases")) or 1
    counts_from_one = text(variant, "end") and count(variant, "end") in (start, start + length - 1)
    return start if counts_from_one else start + 1


def _decoded(gathered: PagesOfCalls, ids: list[str], markers: pl.DataFrame, setting: Setting) -> Calls:
    coding = _coding(gathered, setting.options)
    codes = gathered.matrix()
    tokens = pl.Series(list(gathered.calls))
    batches = in_blocks(codes, tokens, markers["marker"].to_list(), ids)
    if coding == "dosage":
        dosages = read_dosages(batches, setting, by_individual=False, ploidy=setting.options.ploidy or 2)
        unnamed = markers.with_columns(effect_allele=pl.lit(None, pl.String), other_allele=pl.lit(None, pl.String))
        return Calls(ids, unnamed, dosages.blocks, dosages.ploidy, Reading("brapi", None, AS_GIVEN))
    if coding == "bases":
        letters = read_letters(batches, setting, by_individual=False)
        letters.check_one_ploidy(ids)
        return Calls(ids, markers, letters.blocks, letters.ploidy, Reading("brapi", None, LATER_LETTER))
    letters = read_letters(batches, setting, gt_call, by_individual=False)
    letters.check_one_ploidy(ids)
    is_later_alt = tokens.str.contains(r"[2-9]|\d\d").to_numpy()
    markers = excluding_several_alts(markers, pl.Series([is_later_alt[row].any() for row in codes]))
    reading = Reading("brapi", None, "the alternate allele")
    return Calls(ids, markers, lambda rows: numbered_blocks(letters, rows), letters.ploidy, reading)


def _coding(gathered: PagesOfCalls, options: Options) -> str:
    """Whether the calls are `bases`, the numbers of alleles (`allele`), or a `dosage`."""
    calls = [call for call in gathered.calls if call.strip()]
    bare = [call for call in calls if is_bare_number(call)]
    numbered = [call for call in calls if _NUMBERED.fullmatch(call)]
    if not bare and not numbered:
        return "bases"
    bases = [call for call in calls if re.fullmatch(r"[ACGT/]+", call)]
    others = bases or (numbered if bare and options.bare_calls == "dosage" else [])
    if others:
        found = f"The calls are written in more than one way, such as {quoted([(bare or numbered)[0], others[0]])}."
        raise InputError("ambiguous_coding", f"{found} Upload each variant set alone, and combine with `sources`.")
    if not bare:
        return "allele"
    is_stated = numbered and None not in gathered.expanded
    is_collapsed = gathered.expanded == {False} and options.ploidy and set(bare) <= {"0", "1"}
    if not (options.bare_calls or is_stated or is_collapsed):
        raise InputError(
            "ambiguous_coding",
            f"Calls such as {quoted(bare, 3)} can be read in two ways. Set `bare_calls` to dosage if 1 is a "
            "heterozygote, as in Breedbase, or to allele if 1 is the alternate allele in every copy, as in Gigwa. "
            "Give `ploidy` too unless it is 2.",
        )
    return options.bare_calls or "allele"
