"""Moodle's headers in some common languages. In any other, columns are told by their place and their contents."""

from warplab_grader.platforms.lms.table import squashed


class Terms:
    """Phrases, compared without case, accents or punctuation."""

    def __init__(self, phrases: str) -> None:
        self.phrases = tuple(map(squashed, phrases.split(",")))

    def __contains__(self, text: str) -> bool:
        return squashed(text) in self.phrases

    def columns(self, header: list[str]) -> list[int]:
        return [index for index, text in enumerate(header) if text in self]


IDENTIFIER = Terms("Identifier, ID, Identifiant, Identificador, Identificativo")
STATUS = Terms("Status, Statut, Estado, Estatus, Stato, Estat")
GROUP = Terms("Group, Gruppe, Groupe, Grupo, Gruppo, Groep, Grup")
GRADE = Terms("Grade, Bewertung, Note, Calificación, Valutazione, Nota, Avaliação, Cijfer, Qualificació")
NO = Terms("No, Nein, Non, Não, Nee")

FIRST_NAME = Terms("First name, Vorname, Prénom, Nombre, Nome, Voornaam")
LAST_NAME = Terms(
    "Last name, Surname, Nachname, Nom, Nom de famille, Apellido(s), Cognome, Sobrenome, Apelido, Achternaam"
)
ACCOUNT = Terms(
    "ID number, ID-Nummer, Matrikelnummer, Numéro d'identification, Número de ID, Codice identificativo,"
    "Número de identificação, Username, Anmeldename, Nom d'utilisateur, Nombre de usuario, Gebruikersnaam,"
    "Email address, Email"
)

POINTS = Terms("Real, Punkte, Brut, Reale, Echt")
NOT_POINTS = Terms("Percentage, Letter, Feedback, Prozent, Note, Pourcentage, Lettre, Porcentaje, Letra")
TOTAL = Terms("total, totale, totaal, gesamt, Summe für")
ACTIVITY = Terms("Assignment, Quiz, Aufgabe, Test, Devoir, Tarea, Compito, Tarefa, Trabalho, Opdracht")
