"""OpenAI's API: every route under /v1."""

from fastapi import APIRouter

from trivet.serve.openai import audio, chat, completions, encoders, models, responses

router = APIRouter(prefix="/v1")
router.get("/models")(models.listed)
router.get("/models/{name:path}")(models.one)
router.post("/chat/completions")(chat.complete)
router.post("/completions")(completions.complete)
router.post("/responses")(responses.respond)
router.post("/embeddings")(encoders.embed)
router.post("/rerank")(encoders.rerank)
router.post("/audio/transcriptions")(audio.transcribe)
router.post("/audio/translations")(audio.translate)
router.post("/audio/speech")(audio.speak)
